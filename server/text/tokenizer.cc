#include "server/text/tokenizer.h"

#include <algorithm>

#include "server/text/encoder.h"
#include "server/text/tokenizer_parts.h"
#include "server/text/utf8.h"

namespace tandem::text {
namespace {

constexpr Token kMaxVocabulary = 1 << 22;
constexpr size_t kMaxTextBytes = size_t{1} << 28;

// An added token may also be in the vocabulary of BPE, where plain text could reach it.
void FindMergedControlTokens(TokenizerParts& parts) {
  Bpe::Scratch scratch;
  for (const auto& [id, token] : parts.added) {
    if (!IsControlToken(token) || parts.bpe.Find(token.content) != id) continue;
    std::vector<Token> merged;
    parts.bpe.Encode(token.content, scratch, merged, [] { return true; });
    if (merged != std::vector{id}) continue;
    std::vector<Token>& spelled = parts.merged_control_tokens[id];
    for (const char byte : token.content) {
      if (const auto found = parts.bpe.Find(std::string(1, byte))) spelled.push_back(*found);
    }
  }
}

absl::StatusOr<std::vector<Token>> EncodeText(const TokenizerParts& parts, std::string_view text,
                                              const MarkedText* source, bool add_special,
                                              const EncodeLimits& limits) {
  if (text.size() > kMaxTextBytes) {
    return InvalidArgument("the text is longer than {} MiB", kMaxTextBytes >> 20);
  }
  if (const size_t valid = ValidUtf8Bytes(text); valid < text.size()) {
    return InvalidArgument("the text is not valid UTF-8 at byte {}", valid);
  }
  std::vector<Token> ids;
  if (add_special) ids = parts.prefix;
  Encoder encoder(parts, limits, ids);
  RETURN_IF_ERROR(encoder.Encode(text, source));
  if (add_special) ids.insert(ids.end(), parts.suffix.begin(), parts.suffix.end());
  RETURN_IF_ERROR(encoder.CheckLimits());
  return ids;
}

}  // namespace

absl::Status TokenizerParts::Define(Token id, Entry entry) {
  if (id < 0 || id >= kMaxVocabulary) {
    return InvalidArgument("a token's id is not a whole number from 0 to {}", kMaxVocabulary - 1);
  }
  if (id >= std::ssize(entries)) entries.resize(id + 1);
  max_token_bytes = std::max(max_token_bytes, entry.bytes.size());
  entries[id] = std::move(entry);
  return absl::OkStatus();
}

absl::StatusOr<Tokenizer> Tokenizer::Load(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const TokenizerConfig config, ReadTokenizerConfig(folder));
  const auto parts = std::make_shared<TokenizerParts>();
  if (IsPresent(folder / "tokenizer.json")) {
    RETURN_IF_ERROR(ReadTokenizerJson(folder / "tokenizer.json", config, *parts));
  } else if (IsPresent(folder / "tiktoken.model")) {
    RETURN_IF_ERROR(ReadTiktokenModel(folder / "tiktoken.model", config, *parts));
  } else {
    return NotFound("{} has no tokenizer.json or tiktoken.model", folder.string());
  }

  FindMergedControlTokens(*parts);

  Tokenizer tokenizer(parts);
  const auto special = [&](const char* role) {
    const auto found = config.special_tokens.find(role);
    return found == config.special_tokens.end() ? std::nullopt : tokenizer.Find(found->second);
  };
  const std::optional<Token> bos = special("bos_token");
  const std::optional<Token> eos = special("eos_token");
  if (config.add_bos_token && bos && parts->prefix.empty()) parts->prefix = {*bos};
  if (config.add_eos_token && eos && parts->suffix.empty()) parts->suffix = {*eos};
  parts->eos = eos;
  return tokenizer;
}

absl::StatusOr<std::vector<Token>> Tokenizer::Encode(std::string_view text, bool add_special,
                                                     const EncodeLimits& limits) const {
  return EncodeText(*parts_, text, nullptr, add_special, limits);
}

absl::StatusOr<std::vector<Token>> Tokenizer::Encode(const MarkedText& text, bool add_special,
                                                     const EncodeLimits& limits) const {
  return EncodeText(*parts_, text.str(), &text, add_special, limits);
}

std::string_view Tokenizer::FindControlToken(std::string_view text) const {
  const std::string_view raw = parts_->raw_tokens.FindControlToken(text);
  return raw.empty() ? parts_->normalized_tokens.FindControlToken(text) : raw;
}

std::string Tokenizer::Decode(std::span<const Token> ids, bool skip_special) const {
  std::string bytes;
  for (const Token id : ids) {
    if (!skip_special || !IsSpecial(id)) bytes += Bytes(id);
  }
  std::string text;
  AppendRepaired(bytes, /*last=*/true, text);
  return text;
}

std::string_view Tokenizer::Bytes(Token id) const {
  if (id < 0 || id >= Size()) return {};
  return parts_->entries[id].bytes;
}

bool Tokenizer::IsSpecial(Token id) const {
  return id >= 0 && id < Size() && parts_->entries[id].special;
}

std::optional<Token> Tokenizer::Find(std::string_view bytes) const {
  if (const auto id = parts_->raw_tokens.Find(bytes)) return id;
  if (const auto id = parts_->normalized_tokens.Find(bytes)) return id;
  return parts_->bpe.Find(bytes);
}

int Tokenizer::Size() const { return static_cast<int>(parts_->entries.size()); }

std::optional<Token> Tokenizer::Eos() const { return parts_->eos; }

size_t Tokenizer::MaxTokenBytes() const { return parts_->max_token_bytes; }

}  // namespace tandem::text
