#include "server/text/tokenizer.h"

#include <algorithm>

#include "server/text/tokenizer_parts.h"
#include "server/text/unicode.h"
#include "server/text/utf8.h"

namespace tandem::text {
namespace {

constexpr Token kMaxVocabulary = 1 << 22;
constexpr size_t kMaxTextBytes = size_t{1} << 28;

// The state of one call to Encode.
class Encoder {
 public:
  Encoder(const TokenizerParts& parts, size_t token_limit, std::vector<Token>& ids)
      : parts_(parts), token_limit_(token_limit), ids_(ids) {}

  absl::Status Encode(std::string_view text) {
    for (const AddedTokens::Segment& segment : parts_.raw_tokens.Split(text)) {
      RETURN_IF_ERROR(parts_.nfc ? EncodeNormalized(ToNfc(segment.text))
                                 : EncodeNormalized(segment.text));
      if (segment.token) ids_.push_back(*segment.token);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status EncodeNormalized(std::string_view text) {
    for (const AddedTokens::Segment& segment : parts_.normalized_tokens.Split(text)) {
      RETURN_IF_ERROR(EncodePiece(segment.text, WithStandIns(segment.text), 0));
      if (segment.token) ids_.push_back(*segment.token);
    }
    return absl::OkStatus();
  }

  // Passes `text` through the splitters from `stage` on. `stand_ins` has the same offsets.
  absl::Status EncodePiece(std::string_view text, std::string_view stand_ins, size_t stage) {
    if (stage == parts_.splitters.size()) {
      if (text.empty()) return absl::OkStatus();
      if (ids_.size() >= token_limit_) return absl::OutOfRangeError("the text has too many tokens");
      parts_.bpe.Encode(text, bpe_scratch_, ids_);
      return absl::OkStatus();
    }
    const auto pass_on = [&](size_t begin, size_t end) {
      if (begin == end) return absl::OkStatus();
      return EncodePiece(text.substr(begin, end - begin), stand_ins.substr(begin, end - begin),
                         stage + 1);
    };
    const Splitter& splitter = parts_.splitters[stage];
    const std::string_view subject = splitter.UsesCategories() ? stand_ins : text;
    for (size_t at = 0; at < text.size();) {
      ASSIGN_OR_RETURN(const Splitter::Match match, splitter.Next(subject, at, match_scratch_));
      if (splitter.KeepsGaps()) RETURN_IF_ERROR(pass_on(at, match.begin));
      RETURN_IF_ERROR(pass_on(match.begin, match.end));
      at = match.end;
    }
    return absl::OkStatus();
  }

  const TokenizerParts& parts_;
  const size_t token_limit_;
  std::vector<Token>& ids_;
  MatchScratch match_scratch_;
  Bpe::Scratch bpe_scratch_;
};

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
                                                     size_t token_limit) const {
  if (text.size() > kMaxTextBytes) {
    return InvalidArgument("the text is longer than {} MiB", kMaxTextBytes >> 20);
  }
  if (const size_t valid = ValidUtf8Bytes(text); valid < text.size()) {
    return InvalidArgument("the text is not valid UTF-8 at byte {}", valid);
  }
  std::vector<Token> ids;
  if (add_special) ids = parts_->prefix;
  RETURN_IF_ERROR(Encoder(*parts_, token_limit, ids).Encode(text));
  if (add_special) ids.insert(ids.end(), parts_->suffix.begin(), parts_->suffix.end());
  return ids;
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
