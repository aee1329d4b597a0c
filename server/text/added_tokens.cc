#include "server/text/added_tokens.h"

#include <algorithm>

#include "server/text/unicode.h"
#include "server/text/utf8.h"

namespace tandem::text {
namespace {

bool TouchesWord(std::string_view before, std::string_view after) {
  return (!before.empty() && IsWordCharacter(LastCharacter(before).code)) ||
         (!after.empty() && IsWordCharacter(FirstCharacter(after).code));
}

}  // namespace

void AddedTokens::Add(AddedToken token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  uint32_t node = 0;
  for (const char byte : token.content) {
    node = edges_.try_emplace({node, byte}, edges_.size() + 1).first->second;
  }
  ends_[node] = std::move(token);
}

const AddedToken* AddedTokens::LongestPrefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  uint32_t node = 0;
  for (const char byte : text) {
    const auto edge = edges_.find({node, byte});
    if (edge == edges_.end()) break;
    node = edge->second;
    if (const auto end = ends_.find(node); end != ends_.end()) longest = &end->second;
  }
  return longest;
}

std::optional<Token> AddedTokens::Find(std::string_view content) const {
  const AddedToken* token = LongestPrefix(content);
  if (token == nullptr || token->content != content) return std::nullopt;
  return token->id;
}

std::vector<AddedTokens::Segment> AddedTokens::Split(std::string_view text) const {
  std::vector<Segment> segments;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[at])] ? LongestPrefix(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t begin = at;
    at += token->content.size();
    if (token->single_word && TouchesWord(text.substr(0, begin), text.substr(at))) continue;

    std::string_view before = text.substr(done, std::max(begin, done) - done);
    while (token->lstrip && !before.empty() && IsWhiteSpace(LastCharacter(before).code)) {
      before.remove_suffix(LastCharacter(before).bytes);
    }
    segments.push_back({before, token->id});
    // As in `tokenizers`, the search continues inside the white space that rstrip consumes.
    done = token->rstrip ? AfterWhiteSpace(text, std::max(at, done)) : at;
  }
  segments.push_back({text.substr(done), std::nullopt});
  return segments;
}

}  // namespace tandem::text
