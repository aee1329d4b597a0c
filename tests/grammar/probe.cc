// Runs a schema through the router's translation and a worker's masks, with no model.
//   grammar_probe FOLDER   a folder with a tokenizer
// Each line of stdin is {"schema": JSON text, "texts": [...], "walks": N}. Each line of stdout has
// "error", or: whether the masks let each text through, N seeded walks through them, and CPU times.
#include <bit>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "server/grammar/schema.h"
#include "server/grammar/vocabulary.h"
#include "worker/grammar/compiler.h"
#include "worker/grammar/matcher.h"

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
    TANDEM_CHECK(compiler_.Compile(grammar_).ok());
    reply["compile_seconds"] = CpuSeconds() - translated;
    mask_seconds_.clear();
    for (const Json& text : request.value("texts", Json::array())) {
      reply["accepted"].push_back(
          Accepts(tokenizer_.Encode(text.get<std::string>(), false).value()));
    }
    for (int seed = 0; seed < request.value("walks", 0); ++seed)
      reply["walks"].push_back(Walk(seed));
    reply["mask_seconds"] = mask_seconds_;
    return reply;
  }

 private:
  static bool Allows(std::span<const uint32_t> mask, Token token) {
    return (mask[token / 32] >> (token % 32) & 1) != 0;
  }

  worker::GrammarMatcher NewMatcher() {
    worker::GrammarMatcher matcher(
        {.vocab_size = stop_ + 1, .stop_tokens = {stop_}, .has_grammar = true});
    matcher.Start(compiler_.Compile(grammar_));
    return matcher;
  }

  std::span<const uint32_t> MaskAfter(worker::GrammarMatcher& matcher,
                                      std::span<const Token> answer) {
    const double start = CpuSeconds();
    matcher.Advance(answer);
    mask_seconds_.push_back(CpuSeconds() - start);
    if (!matcher.status().ok())
      std::cerr << matcher.status() << ": " << tokenizer_.Decode(answer) << '\n';
    TANDEM_CHECK(matcher.status().ok());
    return matcher.Mask(static_cast<int>(answer.size()));
  }

  bool Accepts(std::vector<Token> tokens) {
    worker::GrammarMatcher matcher = NewMatcher();
    tokens.push_back(stop_);
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (!Allows(MaskAfter(matcher, std::span(tokens).first(i)), tokens[i])) return false;
    }
    return true;
  }

  // The text's bytes, or null if it did not end. Walks differ in how much they favour the tokens
  // that end things.
  Json Walk(int seed) {
    std::mt19937 random(seed);
    worker::GrammarMatcher matcher = NewMatcher();
    std::vector<Token> answer;
    std::vector<uint8_t> bytes;
    while (answer.size() < kMaxWalkTokens) {
      const std::span<const uint32_t> mask = MaskAfter(matcher, answer);
      Token token = shortcuts_[random() % shortcuts_.size()];
      if (random() % (1 + seed % 8) > 0 || !Allows(mask, token)) token = AnyOf(mask, random);
      if (token == stop_) return bytes;
      answer.push_back(token);
      for (const char byte : tokenizer_.Bytes(token)) bytes.push_back(byte);
    }
    return nullptr;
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
  std::vector<double> mask_seconds_;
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
