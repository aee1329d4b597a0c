// Loads a tokenizer, and passes text through it. An input's fields are the text, a stop string,
// tokenizer_config.json, and tokenizer.json or the later lines of tiktoken.model. With only the
// first two, it runs on tokenizers that are loaded already.
// Needs: tandem_text
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include "server/text/text_stream.h"
#include "server/text/tokenizer.h"
#include "server/text/utf8.h"
#include "tests/fuzz/support/target.h"

namespace tandem::fuzz {
namespace {

using text::Tokenizer;

constexpr const char* kTokenizerConfig = R"({"bos_token":{"content":"<s>"},"eos_token":"<e>",
"add_eos_token":true,"chat_template":[{"name":"default","template":"x"}],
"added_tokens_decoder":{"260":{"content":"<e>","special":true}}})";

constexpr const char* kTokenizerJson = R"json({"normalizer":{"type":"NFC"},
"added_tokens":[{"id":6,"content":"<s>","special":true},{"id":7,"content":"é","lstrip":true},
{"id":8,"content":"lone","single_word":true,"rstrip":true,"normalized":false}],
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},
{"type":"Split","behavior":"Isolated","pattern":{"Regex":"(?i:'s)| ?[\\p{L}一-龥]+|\\s+(?!\\S)"}},
{"type":"ByteLevel","add_prefix_space":false}]},"decoder":{"type":"ByteLevel"},
"post_processor":{"type":"TemplateProcessing","special_tokens":{"<s>":{"ids":[6]}},
"single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{}}]},"model":{"ignore_merges":false,
"vocab":{"a":0,"b":1,"Ġ":2,"ab":3,"Ġab":4,"Ã":5},"merges":["a b",["Ġ","ab"]]}})json";

constexpr const char* kLaterRanks = "YWI= 256\nIGFi 257\r\nw6k= 258\n";

absl::StatusOr<Tokenizer> LoadTokenizer(std::string_view config, std::string_view file) {
  static const std::string kByteRanks = [] {
    std::string lines;
    for (int byte = 0; byte < 256; ++byte) {
      lines += fmt::format("{} {}\n", absl::Base64Escape(std::string(1, char(byte))), byte);
    }
    return lines;
  }();
  const bool json = file.starts_with('{');
  WriteScratch("tokenizer.json", json ? file : "");
  WriteScratch("tiktoken.model", json ? "" : kByteRanks + std::string(file));
  return Tokenizer::Load(WriteScratch("tokenizer_config.json", config).parent_path());
}

// The pieces of a stream add up to the whole text, or to what precedes the stop string.
void CheckStream(const Tokenizer& tokenizer, const std::vector<Token>& ids, std::string_view stop) {
  text::TextStream stream(tokenizer, {std::string(stop)}, /*skip_special=*/false);
  std::string pieces;
  for (const Token id : ids) pieces += stream.Push(id);
  pieces += stream.Flush();
  const std::string whole = tokenizer.Decode(ids);
  const bool stops = !stop.empty() && text::ValidUtf8Bytes(stop) == stop.size();
  TANDEM_CHECK(text::ValidUtf8Bytes(whole) == whole.size());
  TANDEM_CHECK(pieces == whole.substr(0, stops ? whole.find(stop) : whole.size()));
}

bool Tokenize(std::string_view input) {
  const std::string_view prompt = TakeField(input);
  const std::string_view stop = TakeField(input);
  const std::string_view config = TakeField(input);
  if (input.empty()) {
    static const std::vector<Tokenizer> kLossless = {Tokenizer::Load("tests/data/tiny-v3").value(),
                                                     LoadTokenizer("", kLaterRanks).value()};
    // Ids need not spell whole characters, or be in the vocabulary.
    const auto* bytes = reinterpret_cast<const uint8_t*>(prompt.data());
    for (const Tokenizer& tokenizer : kLossless) {
      CheckStream(tokenizer, {bytes, bytes + prompt.size()}, stop);
      const auto ids = tokenizer.Encode(prompt, /*add_special=*/false);
      TANDEM_CHECK(ids.ok() == (text::ValidUtf8Bytes(prompt) == prompt.size()));
      TANDEM_CHECK(!ids.ok() || tokenizer.Decode(*ids) == prompt);
      if (!ids.ok()) continue;
      const text::MarkedText typed(std::string(prompt), text::Origin::kClient);
      const std::vector<Token> plain = tokenizer.Encode(typed, /*add_special=*/false).value();
      TANDEM_CHECK(tokenizer.Decode(plain, /*skip_special=*/true) == prompt);
      for (const Token id : plain)
        TANDEM_CHECK(tokenizer.FindControlToken(tokenizer.Bytes(id)).empty());
    }
    return true;
  }
  const absl::StatusOr<Tokenizer> tokenizer = LoadTokenizer(config, input);
  if (!tokenizer.ok()) return false;
  const auto ids = tokenizer->Encode(prompt, /*add_special=*/true);
  if (!ids.ok()) return false;
  for (const Token id : *ids) TANDEM_CHECK(id >= 0 && id < tokenizer->Size());
  CheckStream(*tokenizer, *ids, stop);
  // The client's text and the template's take turns at each space.
  text::MarkedText mixed;
  bool typed = false;
  for (const absl::string_view word : absl::StrSplit(ToAbsl(prompt), ' ')) {
    typed = !typed;
    mixed.Append(std::string(word), typed ? text::Origin::kClient : text::Origin::kTemplate);
  }
  for (const Token id : tokenizer->Encode(mixed, /*add_special=*/true).value_or(*ids)) {
    TANDEM_CHECK(id >= 0 && id < tokenizer->Size());
  }
  return true;
}

std::vector<std::string> TokenizerSeeds() {
  std::vector<std::string> seeds;
  for (const char* prompt :
       {"<s>ab ab's 1234 lone  e\u0301<e>", "你好 <｜User｜>\r\n\t👩 ǅ\u1100\u1161"}) {
    seeds.push_back(fmt::format("{1}{0}b a", kSeparator, prompt));
    for (const char* file : {kTokenizerJson, kLaterRanks}) {
      seeds.push_back(
          fmt::format("{1}{0}b a{0}{2}{0}{3}", kSeparator, prompt, kTokenizerConfig, file));
    }
  }
  return seeds;
}

const Target kTokenizer("tokenizer", TokenizerSeeds, Tokenize);

}  // namespace
}  // namespace tandem::fuzz
