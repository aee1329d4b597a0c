// Maps a prompt's tokens to character offsets in its text. Encoding may have normalized the text or
// dropped some of its bytes.
#include <algorithm>

#include "server/text/tokenizer.h"
#include "server/text/tokenizer_parts.h"
#include "server/text/unicode.h"
#include "server/text/utf8.h"

namespace tandem::text {
namespace {

// The text that the tokens' bytes were taken from.
std::string Normalized(const TokenizerParts& parts, std::string_view text) {
  if (!parts.nfc) return std::string(text);
  std::string normalized;
  const char* done = text.data();
  AddedTokens::Scanner scanner(parts.raw_tokens, text);
  for (bool more = true; more;) {
    const AddedTokens::Segment segment = scanner.Next([](std::string_view) { return true; });
    more = segment.token.has_value();
    if (segment.text.empty()) continue;
    AppendNfc(segment.text, normalized.append(done, segment.text.data()));
    done = segment.text.data() + segment.text.size();
  }
  return normalized.append(done, text.data() + text.size());
}

// Returns the byte of `text` at which the next token, `id`, begins, and moves `at` past it.
size_t TakeToken(const TokenizerParts& parts, Token id, std::string_view text, size_t& at) {
  std::string_view bytes = parts.entries[id].bytes;
  const auto added = parts.added.find(id);
  if (added != parts.added.end()) {
    const AddedToken& token = added->second;
    if (token.lstrip && !text.substr(at).starts_with(token.content)) at = AfterWhiteSpace(text, at);
    if (text.substr(at).starts_with(token.content)) bytes = token.content;
  }
  const size_t begin = std::min(text.find(bytes.substr(0, 1), at), text.size());
  // A byte that the vocabulary lacks can be missing from the middle of a token too.
  for (const char byte : bytes) at = std::min(text.find(byte, at), text.size() - 1) + 1;
  if (added != parts.added.end() && added->second.rstrip) at = AfterWhiteSpace(text, at);
  return begin;
}

// A position between two characters. Normalization does not change the number of decomposed
// characters before it, which is how positions in the two texts are matched.
struct TextPosition {
  size_t bytes = 0;
  size_t characters = 0;
  size_t decomposed = 0;
};

// Advances `position` through `text` while its `measure` stays within `limit`.
void AdvancePosition(TextPosition& position, std::string_view text, size_t TextPosition::*measure,
                     size_t limit) {
  while (position.bytes < text.size()) {
    const Character character = FirstCharacter(text.substr(position.bytes));
    const TextPosition next{position.bytes + character.bytes, position.characters + 1,
                            position.decomposed + DecomposedLength(character.code)};
    if (next.*measure > limit) return;
    position = next;
  }
}

}  // namespace

std::vector<int> Tokenizer::Offsets(std::string_view text, bool add_special,
                                    std::span<const Token> ids) const {
  const std::string normalized = Normalized(*parts_, text);
  std::vector<int> offsets(add_special ? parts_->prefix.size() : 0);
  const size_t end = ids.size() - (add_special ? parts_->suffix.size() : 0);
  TextPosition in_normalized, in_text;
  size_t at = 0;
  while (offsets.size() < end) {
    const size_t begin = TakeToken(*parts_, ids[offsets.size()], normalized, at);
    AdvancePosition(in_normalized, normalized, &TextPosition::bytes, begin);
    AdvancePosition(in_text, text, &TextPosition::decomposed, in_normalized.decomposed);
    offsets.push_back(static_cast<int>(in_text.characters));
  }
  offsets.resize(ids.size(), static_cast<int>(CountCharacters(text)));
  return offsets;
}

}  // namespace tandem::text
