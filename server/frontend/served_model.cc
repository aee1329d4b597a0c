#include "server/frontend/served_model.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/files.h"
#include "server/api/validation.h"

namespace tandem::server {
namespace {

// As in transformers, config.json stands in for a generation_config.json that is not there.
absl::Status ReadGenerationConfig(const std::filesystem::path& folder, ServedModel& model) {
  std::filesystem::path path = folder / "generation_config.json";
  if (std::error_code ignored; !exists(symlink_status(path, ignored))) {
    path = folder / "config.json";
  }
  ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  ASSIGN_OR_RETURN(const Json document, ParseObject(content, path.string()));

  absl::Status status;
  const Field config(document, status);
  const auto read = [&](const char* key, const Range& range, float& value) {
    value = config[key].Number(range.min, range.max).value_or(value);
  };
  ServedModel::SamplingDefaults& sampling = model.sampling;
  read("temperature", kTemperatureRange, sampling.temperature);
  sampling.top_k = config["top_k"].Int(kTopKRange.min, kTopKRange.max).value_or(sampling.top_k);
  read("top_p", kProbabilityRange, sampling.top_p);
  read("min_p", kProbabilityRange, sampling.min_p);
  read("repetition_penalty", kRepetitionPenaltyRange, sampling.repetition_penalty);
  if (config["do_sample"].json() == false) sampling.temperature = 0;
  const Field eos = config["eos_token_id"];
  if (eos.json().is_array()) {
    model.eos = ReadTokenIds(eos, model.vocab_size);
    status.Update(CheckTokenIds(eos.name(), model.eos, model.vocab_size));
  } else if (const std::optional<Token> token = eos.Int(0, model.vocab_size - 1)) {
    model.eos = {*token};
  }
  return Annotate(status, path.string());
}

}  // namespace

absl::StatusOr<ServedModel> ServedModel::Load(const RouterOptions& options) {
  ASSIGN_OR_RETURN(text::Tokenizer tokenizer, text::Tokenizer::Load(options.model));
  ASSIGN_OR_RETURN(text::ChatTemplate chat_template,
                   text::ChatTemplate::Load(options.model, options.chat_template.value_or("")));
  ServedModel model{.name = Shorten(options.served_name, SIZE_MAX),
                    .vocab_size = options.vocab_size,
                    .tokenizer = std::move(tokenizer),
                    .chat_template = std::move(chat_template)};
  // Published checkpoints may have a few added tokens that the model lacks, and never use them.
  if (model.tokenizer.Size() > model.vocab_size + model.vocab_size / 20) {
    return InvalidArgument("the tokenizer has {} tokens, and config.json's vocab_size is {}",
                           model.tokenizer.Size(), model.vocab_size);
  }
  model.dialect = text::Dialect::Of(model.chat_template, model.tokenizer);
  RETURN_IF_ERROR(ReadGenerationConfig(options.model, model));
  // Some chat models name the end of a turn only in their tokenizer's configuration.
  if (const std::optional<Token> eos = model.tokenizer.Eos(); eos && *eos < model.vocab_size) {
    model.eos.push_back(*eos);
  }
  return model;
}

absl::Status ServedModel::CheckName(std::string_view requested) const {
  if (requested.empty() || requested == name) return absl::OkStatus();
  return NotFound("the model {} does not exist; this server has {}", Quote(requested), Dump(name));
}

}  // namespace tandem::server
