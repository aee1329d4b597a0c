#include "server/frontend/input_processor.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <memory>
#include <random>
#include <utility>

#include "server/api/validation.h"
#include "server/frontend/prompt.h"
#include "server/grammar/answer_grammar.h"
#include "server/text/utf8.h"

namespace tandem::server {
namespace {

// Each choice has a copy of its prompt and its settings. This bounds all of the copies together.
constexpr size_t kMaxPreparedBytes = size_t{64} << 20;

// What all of a request's choices have in common.
struct ChoiceSettings {
  const GenerateRequest& request;
  const ServedModel& model;
  // The number of choices for each prompt.
  int n = 1;
  std::optional<int> max_tokens;
  // It has no tokens yet.
  cluster::Sequence sequence;
  text::ReplyParser::Options parser;
};

uint64_t RandomSeed() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

cluster::Sampling SamplingOf(const SamplingParams& params, const ServedModel& model) {
  const ServedModel::SamplingDefaults& defaults = model.sampling;
  cluster::Sampling sampling;
  sampling.set_temperature(params.temperature.value_or(defaults.temperature));
  sampling.set_top_k(std::max<int>(params.top_k.value_or(defaults.top_k), 0));
  sampling.set_top_p(params.top_p.value_or(defaults.top_p));
  sampling.set_min_p(params.min_p.value_or(defaults.min_p));
  // Even a top_p of 0 keeps the best token.
  if (sampling.top_p() == 0) {
    sampling.set_top_p(1);
    sampling.set_top_k(1);
  }
  sampling.set_repetition_penalty(params.repetition_penalty.value_or(defaults.repetition_penalty));
  sampling.set_presence_penalty(params.presence_penalty.value_or(0));
  sampling.set_frequency_penalty(params.frequency_penalty.value_or(0));
  sampling.set_seed(params.seed ? *params.seed : RandomSeed());
  for (const auto& [token, bias] : params.logit_bias) {
    if (bias) (*sampling.mutable_logit_bias())[token] = static_cast<float>(*bias);
  }
  if (params.logprobs) {
    sampling.set_top_logprobs(std::min<int>(params.top_logprobs.value_or(0), model.vocab_size));
  }
  return sampling;
}

bool AllowsParallelCalls(const ToolOptions& tools) {
  return tools.parallel_calls && tools.choice != ToolOptions::Choice::kNamed;
}

// The grammar for guided decoding, or an empty string if the answer is free.
absl::StatusOr<std::string> GrammarOf(const GenerateRequest& request, const TokenizedPrompt& prompt,
                                      const text::Dialect& dialect, const std::stop_token& stop) {
  absl::Status status;
  const auto field = [&](const EmbeddedJson& part) {
    return Field(part.value.get(), part.field, status);
  };
  const ToolOptions& tools = request.tools;
  const ResponseFormat& format = request.response_format;
  AnswerConstraints constraints{
      .content_is_object = format.type == ResponseFormat::Type::kJsonObject,
      .call_required = tools.choice == ToolOptions::Choice::kRequired ||
                       tools.choice == ToolOptions::Choice::kNamed,
      .parallel_calls = AllowsParallelCalls(tools),
      .starts_in_reasoning = prompt.starts_in_reasoning(),
      .may_reason = prompt.opening == text::Opening::kReasoningExpected,
      .token_markers = dialect.token_markers};
  if (format.type != ResponseFormat::Type::kText) constraints.content_schema = field(format.schema);
  for (const Tool* tool : CallableTools(tools)) {
    constraints.functions.push_back({*tool->name, field(tool->parameters), tool->strict});
  }
  if (!constraints.any()) return "";

  if (request.sampling.ignore_eos) {
    return InvalidArgument(
        "ignore_eos cannot go with response_format, tool_choice or a strict tool");
  }
  const bool continuing = request.chat() != nullptr && ContinuationField(*request.chat());
  if (constraints.forced() && continuing && !prompt.starts_in_reasoning()) {
    return InvalidArgument("{} cannot be enforced on a message that is continued",
                           constraints.content_schema ? "response_format" : "tool_choice");
  }
  std::string grammar = BuildAnswerGrammar(constraints, *dialect.format, status, stop);
  // A translation that was stopped leaves an error about the schema in `status`.
  if (stop.stop_requested()) return absl::CancelledError("the client hung up");
  RETURN_IF_ERROR(status);
  return grammar;
}

text::ReplyOptions ParserOptionsOf(const GenerateRequest& request, const text::Dialect& dialect,
                                   text::Opening opening) {
  std::vector<std::string> names;
  for (const Tool* tool : CallableTools(request.tools)) names.push_back(*tool->name);
  return {.opening = opening,
          .tools = names.empty() ? nullptr : dialect.format,
          .parallel_calls = AllowsParallelCalls(request.tools),
          .calls_after_content = request.response_format.type == ResponseFormat::Type::kText,
          .token_markers = dialect.token_markers,
          .tool_names = std::make_shared<std::vector<std::string>>(std::move(names))};
}

DetokenizerOptions DetokenizerOptionsOf(const GenerateRequest& request) {
  const auto ends_reasoning = [](std::string stop) {
    std::erase(stop, '\n');
    return stop == text::kEndThink;
  };
  return {.min_tokens = static_cast<int>(request.sampling.min_tokens.value_or(0)),
          .stop_after_reasoning = std::ranges::any_of(request.sampling.stop, ends_reasoning),
          .logprobs_follow_text = request.chat() != nullptr};
}

absl::StatusOr<ChoiceSettings> SettingsOf(const GenerateRequest& request, const ServedModel& model,
                                          const TokenizedPrompt& prompt, const std::string& id,
                                          const std::stop_token& stop) {
  const SamplingParams& params = request.sampling;
  ChoiceSettings settings{
      .request = request,
      .model = model,
      .n = static_cast<int>(params.n.value_or(1)),
      .max_tokens = params.max_completion_tokens ? params.max_completion_tokens : params.max_tokens,
      .parser = ParserOptionsOf(request, model.dialect, prompt.opening)};
  cluster::Sequence& sequence = settings.sequence;
  ASSIGN_OR_RETURN(*sequence.mutable_grammar(), GrammarOf(request, prompt, model.dialect, stop));
  sequence.set_request_id(id);
  sequence.set_min_tokens(static_cast<int>(params.min_tokens.value_or(0)));
  sequence.mutable_stop_tokens()->Add(params.stop_token_ids.begin(), params.stop_token_ids.end());
  if (!params.ignore_eos) sequence.mutable_stop_tokens()->Add(model.eos.begin(), model.eos.end());
  *sequence.mutable_sampling() = SamplingOf(params, model);
  sequence.set_cache_owner(request.cache_owner);
  sequence.set_cache_salt(request.cache_salt);
  sequence.set_score_prompt(request.echo && params.logprobs);
  return settings;
}

text::TextStream NewTextStream(const ChoiceSettings& settings) {
  const SamplingParams& params = settings.request.sampling;
  const text::Dialect& dialect = settings.model.dialect;
  // With a grammar, the text must contain everything that the grammar matched.
  const bool skip_special = params.skip_special_tokens && settings.sequence.grammar().empty();
  text::TextStream stream(settings.model.tokenizer, params.stop, skip_special);
  // The parser needs its markers even if they are special tokens.
  if (settings.parser.opening != text::Opening::kContent) stream.Keep(dialect.reasoning_markers);
  if (settings.parser.tools != nullptr) stream.Keep(dialect.call_markers);
  return stream;
}

Echo EchoOf(const TokenizedPrompt& prompt, const ChoiceSettings& settings) {
  const text::Tokenizer& tokenizer = settings.model.tokenizer;
  const bool scored = settings.sequence.score_prompt();
  Echo echo;
  if (prompt.text) {
    echo.text = *prompt.text;
    if (scored) echo.offsets = tokenizer.Offsets(echo.text, prompt.add_special, prompt.tokens);
  } else {
    text::TextStream stream(tokenizer, {}, settings.request.sampling.skip_special_tokens);
    for (const Token token : prompt.tokens) {
      if (scored) echo.offsets.push_back(stream.OffsetOf(token));
      echo.text += stream.Push(token);
    }
    echo.text += stream.Flush();
  }
  echo.characters = static_cast<int>(text::CountCharacters(echo.text));
  return echo;
}

void AddChoices(const ChoiceSettings& settings, const TokenizedPrompt& prompt,
                PreparedRequest& prepared) {
  // Identifies the next choice among those of all routers.
  const auto hash_of_next = [&] {
    return absl::Hash<std::pair<std::string, size_t>>()(
        {settings.sequence.request_id(), prepared.generations.size()});
  };
  cluster::Sequence sequence = settings.sequence;
  sequence.mutable_tokens()->Add(prompt.tokens.begin(), prompt.tokens.end());
  if (settings.n > 1) sequence.set_choice_group(hash_of_next() | 1);
  const Echo echo = settings.request.echo ? EchoOf(prompt, settings) : Echo();
  const DetokenizerOptions options = DetokenizerOptionsOf(settings.request);
  OutputProcessor::Prompt& outputs = prepared.prompts.emplace_back();
  outputs.tokens = sequence.tokens_size();
  for (int choice = 0; choice < settings.n; ++choice) {
    text::ReplyParser::Options parser = settings.parser;
    // It is short, since some clients and providers allow only 40 characters in an id.
    parser.id_prefix = fmt::format("call_{:016x}_", hash_of_next());
    outputs.choices.emplace_back(NewTextStream(settings), text::ReplyParser(parser), echo, options);
    sequence.mutable_sampling()->set_choice(choice);
    prepared.generations.emplace_back(sequence, settings.max_tokens);
  }
}

absl::Status CheckPreparedSize(const ChoiceSettings& settings,
                               const std::vector<TokenizedPrompt>& prompts) {
  const size_t choices = prompts.size() * settings.n;
  if (choices > kMaxChoices) {
    return InvalidArgument("{} prompts with n of {} make {} choices; the most is {}",
                           prompts.size(), settings.n, choices, kMaxChoices);
  }
  // An entry of the logit_bias map takes about this much memory.
  constexpr size_t kBiasBytes = 32;
  const cluster::Sequence& sequence = settings.sequence;
  size_t bytes =
      choices * (sequence.ByteSizeLong() + kBiasBytes * sequence.sampling().logit_bias_size());
  for (const std::string& stop : settings.request.sampling.stop) bytes += choices * stop.size();
  const size_t logprobs = sequence.score_prompt() ? 1 + sequence.sampling().top_logprobs() : 0;
  for (const TokenizedPrompt& prompt : prompts) {
    if (prompt.tokens.empty()) return InvalidArgument("the prompt is empty");
    size_t prompt_bytes = prompt.tokens.size() * (sizeof(Token) + logprobs * sizeof(Logprob));
    for (const Token token : prompt.tokens) {
      prompt_bytes += settings.request.echo ? settings.model.tokenizer.Bytes(token).size() : 0;
    }
    bytes += prompt_bytes * settings.n;
  }
  if (bytes <= kMaxPreparedBytes) return absl::OkStatus();
  return InvalidArgument("the prompts and settings of the {} choices take {} MiB; the most is {}",
                         choices, (bytes >> 20) + 1, kMaxPreparedBytes >> 20);
}

}  // namespace

absl::StatusOr<PreparedRequest> PrepareRequest(GenerateRequest request, const ServedModel& model,
                                               int context, const std::string& id,
                                               const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::vector<TokenizedPrompt> prompts,
                   TokenizePrompts(request, model, context, stop));
  ASSIGN_OR_RETURN(const ChoiceSettings settings,
                   SettingsOf(request, model, prompts.front(), id, stop));
  RETURN_IF_ERROR(CheckPreparedSize(settings, prompts));
  PreparedRequest prepared;
  for (const TokenizedPrompt& prompt : prompts) AddChoices(settings, prompt, prepared);
  for (Generation& generation : prepared.generations) RETURN_IF_ERROR(generation.FitTo(context));
  return prepared;
}

}  // namespace tandem::server
