// Reads tokenizer.json, the format of the `tokenizers` library.
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/files.h"
#include "server/text/tokenizer_parts.h"
#include "server/text/unicode.h"
#include "server/text/utf8.h"

namespace tandem::text {
namespace {

using Json = nlohmann::json;

// GPT-2's split pattern, which ByteLevel applies when use_regex is true.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The file spells each byte as a character: a printable one as itself, the others from U+0100 on.
constexpr auto kByteOfSymbol = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  int spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    bytes[printable ? byte : spare++] = byte;
  }
  return bytes;
}();

std::optional<std::string> SymbolsToBytes(std::string_view symbols) {
  std::string bytes;
  while (!symbols.empty()) {
    const Character next = FirstCharacter(symbols);
    if (next.code >= kByteOfSymbol.size() || kByteOfSymbol[next.code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfSymbol[next.code]);
    symbols.remove_prefix(next.bytes);
  }
  return bytes;
}

// A missing field reads as null.
const Json& Field(const Json& object, const char* name) {
  static const Json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

// The steps of a component, which is null, one step, or a Sequence that lists them under `key`.
std::vector<const Json*> Steps(const Json& component, const char* key) {
  std::vector<const Json*> steps;
  for (std::vector<const Json*> stack = {&component}; !stack.empty();) {
    const Json& step = *stack.back();
    stack.pop_back();
    if (Field(step, "type") == "Sequence") {
      const Json& inner = step.at(key);
      for (size_t i = inner.size(); i > 0; --i) stack.push_back(&inner.at(i - 1));
    } else if (!step.is_null()) {
      steps.push_back(&step);
    }
  }
  return steps;
}

absl::Status UnsupportedStep(std::string_view component, const Json& step) {
  return Unimplemented("the {} {} is not supported; tandem reads byte-level BPE", component,
                       step.at("type").get<std::string>());
}

absl::Status ReadPreTokenizer(const Json& component, TokenizerParts& parts) {
  bool byte_level = false;
  for (const Json* pointer : Steps(component, "pretokenizers")) {
    const Json& step = *pointer;
    const std::string type = step.at("type");
    if (byte_level)
      return Unimplemented("the pre-tokenizer {} after ByteLevel is not supported", type);
    std::string pattern;
    const bool invert = step.value("invert", false);
    if (type == "ByteLevel") {
      if (step.value("add_prefix_space", true)) {
        return Unimplemented("ByteLevel with add_prefix_space is not supported");
      }
      byte_level = true;
      if (!step.value("use_regex", true)) continue;
      pattern = kByteLevelPattern;
    } else if (type == "Digits") {
      pattern = step.value("individual_digits", false) ? "\\p{N}" : "\\p{N}+";
    } else if (type == "Split") {
      const std::string behavior = step.at("behavior");
      if (behavior != "Isolated" && !(behavior == "Removed" && invert)) {
        return Unimplemented("Split with behavior {} is not supported", behavior);
      }
      if (!step.at("pattern").contains("Regex"))
        return Unimplemented("Split by a String is not supported");
      pattern = step.at("pattern").at("Regex");
    } else {
      return UnsupportedStep("pre-tokenizer", step);
    }
    ASSIGN_OR_RETURN(parts.splitters.emplace_back(),
                     Splitter::Compile(pattern, Field(step, "behavior") != "Removed"));
  }
  if (!byte_level)
    return Unimplemented("a tokenizer with no ByteLevel pre-tokenizer is not supported");
  return absl::OkStatus();
}

absl::Status ReadMerges(const Json& merges, Bpe& bpe) {
  int32_t rank = 0;
  for (const Json& merge : merges) {
    std::string_view first;
    std::string_view second;
    if (merge.is_string()) {
      const std::string_view both = merge.get_ref<const std::string&>();
      first = both.substr(0, both.find(' '));
      second = both.substr(std::min(first.size() + 1, both.size()));
    } else {
      first = merge.at(0).get_ref<const std::string&>();
      second = merge.at(1).get_ref<const std::string&>();
    }
    const std::optional<std::string> left = SymbolsToBytes(first);
    const std::optional<std::string> right = SymbolsToBytes(second);
    if (!left || !right) continue;  // No text can produce this pair.
    const std::optional<Token> left_id = bpe.Find(*left);
    const std::optional<Token> right_id = bpe.Find(*right);
    const std::optional<Token> merged = bpe.Find(*left + *right);
    if (!left_id || !right_id || !merged) {
      return InvalidArgument("the merge \"{} {}\" needs a token that is not in the vocabulary",
                             first, second);
    }
    bpe.AddMerge(*left_id, *right_id, *merged, rank++);
  }
  return absl::OkStatus();
}

absl::Status ReadModel(const Json& model, TokenizerParts& parts) {
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = Field(model, option);
    const bool off = value.is_null() || value == 0 || value == Json("");
    if (!off) return Unimplemented("BPE with {} is not supported", option);
  }
  for (const auto& [symbols, value] : model.at("vocab").get_ref<const Json::object_t&>()) {
    const Token id = ParseTokenId(value);
    const std::optional<std::string> bytes = SymbolsToBytes(symbols);
    RETURN_IF_ERROR(parts.Define(id, {bytes.value_or(symbols)}));
    if (bytes) parts.bpe.AddToken(*bytes, id);
  }
  if (parts.entries.empty()) return InvalidArgument("the vocabulary is empty");
  // These two options have an effect only where a byte has no token.
  for (const char* option : {"unk_token", "byte_fallback"}) {
    if (Field(model, option).is_null() || Field(model, option) == false) continue;
    for (int byte = 0; byte < 256; ++byte) {
      if (parts.bpe.Find(std::string(1, static_cast<char>(byte)))) continue;
      return Unimplemented("BPE with {} is not supported", option);
    }
  }
  RETURN_IF_ERROR(ReadMerges(model.at("merges"), parts.bpe));
  parts.bpe.Finish(Field(model, "ignore_merges") == true);
  return absl::OkStatus();
}

absl::Status ReadPostProcessor(const Json& component, TokenizerParts& parts) {
  for (const Json* step : Steps(component, "processors")) {
    if (step->at("type") == "ByteLevel") continue;  // It only adjusts offsets.
    if (step->at("type") != "TemplateProcessing") return UnsupportedStep("post-processor", *step);
    std::vector<Token>* side = &parts.prefix;
    for (const Json& item : step->at("single")) {
      if (item.contains("Sequence")) {
        side = &parts.suffix;
        continue;
      }
      const std::string name = item.at("SpecialToken").at("id");
      for (const Json& value : step->at("special_tokens").at(name).at("ids")) {
        const Token id = ParseTokenId(value);
        if (id < 0 || id >= std::ssize(parts.entries)) {
          return InvalidArgument("the post-processor's {} is not in the vocabulary", name);
        }
        side->push_back(id);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status AddWholeToken(AddedToken token, TokenizerParts& parts) {
  if (token.normalized && parts.nfc) AppendNfc(std::exchange(token.content, ""), token.content);
  RETURN_IF_ERROR(parts.Define(
      token.id, {SymbolsToBytes(token.content).value_or(token.content), token.special}));
  parts.added[token.id] = token;
  (token.normalized ? parts.normalized_tokens : parts.raw_tokens).Add(std::move(token));
  return absl::OkStatus();
}

absl::Status ReadComponents(const Json& file, const TokenizerConfig& config,
                            TokenizerParts& parts) {
  const Json& model = file.at("model");
  if (model.value("type", "BPE") != "BPE") return UnsupportedStep("model", model);
  for (const Json* step : Steps(Field(file, "normalizer"), "normalizers")) {
    if (step->at("type") != "NFC") return UnsupportedStep("normalizer", *step);
    parts.nfc = true;
  }
  RETURN_IF_ERROR(ReadPreTokenizer(Field(file, "pre_tokenizer"), parts));
  for (const Json* step : Steps(Field(file, "decoder"), "decoders")) {
    if (step->at("type") != "ByteLevel") return UnsupportedStep("decoder", *step);
  }
  RETURN_IF_ERROR(ReadModel(model, parts));
  for (const Json& entry : Field(file, "added_tokens")) {
    RETURN_IF_ERROR(AddWholeToken(ParseAddedToken(entry, ParseTokenId(entry.at("id"))), parts));
  }
  // Some checkpoints list their last few tokens in tokenizer_config.json alone.
  const auto listed = std::ssize(parts.entries);
  for (const AddedToken& token : config.added_tokens) {
    if (token.id >= listed) RETURN_IF_ERROR(AddWholeToken(token, parts));
  }
  return ReadPostProcessor(Field(file, "post_processor"), parts);
}

}  // namespace

absl::Status ReadTokenizerJson(const std::filesystem::path& path, const TokenizerConfig& config,
                               TokenizerParts& parts) {
  ASSIGN_OR_RETURN(const Json file, ReadJsonObject(path));
  try {
    return Annotate(ReadComponents(file, config, parts), path.string());
  } catch (const Json::exception& error) {
    return UnexpectedJson(path, error);
  }
}

}  // namespace tandem::text
