// Runs a schema through the router's translation and a worker's masks, with no model.
//   grammar_probe FOLDER   a folder with a tokenizer
// Each line of stdin is {"schema": JSON text, "texts": [...], "walks": N}. Each line of stdout has
// "error", or: whether the masks let each text through, N seeded walks through them, and the CPU
// time, the counted work and the memory that it took. An answer that passes a limit is an "error".
#include <bit>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "server/grammar/schema.h"
#include "server/grammar/vocabulary.h"
#include "worker/grammar/answer_masks.h"

namespace tandem {
namespace {

using server::Json;

constexpr size_t kMaxWalkTokens = 600;

double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

class GrammarProbe {
 public:
  explicit GrammarProbe(const text::Tokenizer& tokenizer)
      : tokenizer_(tokenizer),
        stop_(tokenizer.Size()),
        compiler_(server::VocabularyOf(tokenizer), stop_ + 1) {
    for (const char byte : std::string_view("\"\",]}\\.-0@")) {
      shortcuts_.push_back(tokenizer.Find({&byte, 1}).value());
    }
    shortcuts_.push_back(stop_);
  }

  absl::StatusOr<Json> Answer(const Json& request) {
    const double start = CpuSeconds();
    ASSIGN_OR_RETURN(grammar_, server::GrammarOfSchema(request["schema"].get<std::string>()));
    Json reply = {{"translate_seconds", CpuSeconds() - start}, {"grammar", grammar_}};
    const double translated = CpuSeconds();
    worker::WorkMeter meter;
    shared_ = std::make_shared<worker::SharedGrammar>(compiler_.Compile(grammar_, meter).value());
    reply["compile_work"] = meter.used();
    reply["compiled_bytes"] = shared_->compiled.bytes;
    reply["compile_seconds"] = CpuSeconds() - translated;
    mask_seconds_.clear();
    mask_work_.clear();
    most_items_ = 0;
    for (const Json& text : request.value("texts", Json::array())) {
      ASSIGN_OR_RETURN(const bool accepted,
                       Accepts(tokenizer_.Encode(text.get<std::string>(), false).value()));
      reply["accepted"].push_back(accepted);
    }
    for (int seed = 0; seed < request.value("walks", 0); ++seed) {
      ASSIGN_OR_RETURN(const Json walk, Walk(seed));
      reply["walks"].push_back(walk);
    }
    reply["mask_work"] = mask_work_;
    reply["most_items"] = most_items_;
    reply["mask_seconds"] = mask_seconds_;
    return reply;
  }

 private:
  static bool Allows(std::span<const uint32_t> mask, Token token) {
    return (mask[token / 32] >> (token % 32) & 1) != 0;
  }

  worker::AnswerMasks NewAnswer() {
    return {shared_, {.vocab_size = stop_ + 1, .stop_tokens = {stop_}}};
  }

  absl::StatusOr<std::span<const uint32_t>> MaskAfter(worker::AnswerMasks& masks,
                                                      std::span<const Token> answer) {
    const double start = CpuSeconds();
    worker::WorkMeter meter;
    masks.Advance(answer, meter);
    mask_seconds_.push_back(CpuSeconds() - start);
    mask_work_.push_back(meter.used());
    most_items_ = std::max(most_items_, masks.items());
    // No schema may lead into a dead end.
    const bool over_limit = Message(masks.status()).starts_with("the schema ");
    if (!masks.status().ok() && !over_limit) {
      std::cerr << masks.status() << ": " << tokenizer_.Decode(answer) << '\n';
    }
    TANDEM_CHECK(masks.status().ok() || over_limit);
    RETURN_IF_ERROR(masks.status());
    return masks.Mask(static_cast<int>(answer.size()));
  }

  absl::StatusOr<bool> Accepts(std::vector<Token> tokens) {
    worker::AnswerMasks masks = NewAnswer();
    tokens.push_back(stop_);
    for (size_t i = 0; i < tokens.size(); ++i) {
      ASSIGN_OR_RETURN(const auto mask, MaskAfter(masks, std::span(tokens).first(i)));
      if (!Allows(mask, tokens[i])) return false;
    }
    return true;
  }

  // The text's bytes, or null if it did not end. Walks differ in how much they favour the tokens
  // that end things.
  absl::StatusOr<Json> Walk(int seed) {
    std::mt19937 random(seed);
    worker::AnswerMasks masks = NewAnswer();
    std::vector<Token> answer;
    std::vector<uint8_t> bytes;
    while (answer.size() < kMaxWalkTokens) {
      ASSIGN_OR_RETURN(const auto mask, MaskAfter(masks, answer));
      Token token = shortcuts_[random() % shortcuts_.size()];
      if (random() % (1 + seed % 8) > 0 || !Allows(mask, token)) token = AnyOf(mask, random);
      if (token == stop_) return Json(bytes);
      answer.push_back(token);
      for (const char byte : tokenizer_.Bytes(token)) bytes.push_back(byte);
    }
    return Json();
  }

  static Token AnyOf(std::span<const uint32_t> mask, std::mt19937& random) {
    int allowed = 0;
    for (const uint32_t word : mask) allowed += std::popcount(word);
    int skip = static_cast<int>(random() % allowed);
    Token token = 0;
    for (; skip >= std::popcount(mask[token / 32]); token += 32)
      skip -= std::popcount(mask[token / 32]);
    while (!Allows(mask, token) || skip-- > 0) ++token;
    return token;
  }

  const text::Tokenizer tokenizer_;
  const Token stop_;
  worker::GrammarCompiler compiler_;
  std::vector<Token> shortcuts_;
  std::string grammar_;
  std::shared_ptr<worker::SharedGrammar> shared_;
  std::vector<double> mask_seconds_;
  std::vector<int64_t> mask_work_;
  int64_t most_items_ = 0;
};

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  TANDEM_CHECK(argc == 2);
  tandem::GrammarProbe probe(tandem::text::Tokenizer::Load(argv[1]).value());
  for (std::string line; std::getline(std::cin, line);) {
    const auto reply = probe.Answer(tandem::Json::parse(line));
    const tandem::Json error = {{"error", tandem::Message(reply.status())}};
    std::cout << tandem::server::Dump(reply.value_or(error)) << std::endl;
  }
}
