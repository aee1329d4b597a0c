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

std::string_view WithoutFinalWhiteSpace(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(LastCharacter(text).code)) {
    text.remove_suffix(LastCharacter(text).bytes);
  }
  return text;
}

}  // namespace

bool IsControlToken(const AddedToken& token) {
  if (token.special) return true;
  std::string_view name = WithoutFinalWhiteSpace(token.content);
  name.remove_prefix(AfterWhiteSpace(name, 0));
  if (name.empty() || IsWordCharacter(FirstCharacter(name).code) ||
      IsWordCharacter(LastCharacter(name).code)) {
    return false;
  }
  for (; !name.empty(); name.remove_prefix(FirstCharacter(name).bytes)) {
    if (IsLetterOrNumber(FirstCharacter(name).code)) return true;
  }
  return false;
}

AddedTokens::Segment AddedTokens::Scanner::Next(AllowsControl allows_control) {
  for (size_t at = at_; at < text_.size();) {
    if (!tokens_.first_bytes_[static_cast<uint8_t>(text_[at])]) {
      ++at;
      continue;
    }
    if (stop_.stop_requested()) break;
    const Entry* entry = tokens_.LongestPrefix(text_.substr(at), allows_control);
    if (entry == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = entry->token;
    const size_t begin = at;
    at += token.content.size();
    if (token.single_word && TouchesWord(text_.substr(0, begin), text_.substr(at))) continue;

    const std::string_view before = text_.substr(done_, std::max(begin, done_) - done_);
    // As in `tokenizers`, the search continues inside the white space that rstrip consumes.
    done_ = token.rstrip ? AfterWhiteSpace(text_, std::max(at, done_)) : at;
    at_ = at;
    return {token.lstrip ? WithoutFinalWhiteSpace(before) : before, token.id, entry->control,
            text_.substr(begin, at - begin)};
  }
  return {text_.substr(done_), std::nullopt};
}

void AddedTokens::Add(AddedToken token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  uint32_t node = 0;
  for (const char byte : token.content) {
    node = edges_.try_emplace({node, byte}, edges_.size() + 1).first->second;
  }
  const bool control = IsControlToken(token);
  has_control_tokens_ |= control;
  ends_[node] = {std::move(token), control};
}

const AddedTokens::Entry* AddedTokens::LongestPrefix(std::string_view text,
                                                     AllowsControl allows_control) const {
  const Entry* longest = nullptr;
  uint32_t node = 0;
  for (size_t size = 1; size <= text.size(); ++size) {
    const auto edge = edges_.find({node, text[size - 1]});
    if (edge == edges_.end()) break;
    node = edge->second;
    const auto end = ends_.find(node);
    if (end == ends_.end()) continue;
    if (!end->second.control || allows_control(text.substr(0, size))) longest = &end->second;
  }
  return longest;
}

std::optional<Token> AddedTokens::Find(std::string_view content) const {
  const Entry* entry = LongestPrefix(content, [](std::string_view) { return true; });
  if (entry == nullptr || entry->token.content != content) return std::nullopt;
  return entry->token.id;
}

std::string_view AddedTokens::FindControlToken(std::string_view text) const {
  std::string_view found;
  const auto record = [&](std::string_view bytes) {
    found = bytes;
    return true;
  };
  for (; !text.empty() && found.empty(); text.remove_prefix(1)) {
    if (first_bytes_[static_cast<uint8_t>(text[0])]) LongestPrefix(text, record);
  }
  return found;
}

}  // namespace tandem::text
