#include "server/text/jinja/needle.h"

#include <algorithm>
#include <cstring>

#include "server/text/jinja/limits.h"

namespace tandem::text::jinja {
namespace {

thread_local const Tokenizer* current_tokenizer = nullptr;

}  // namespace

ControlTokenScope::ControlTokenScope(const Tokenizer* tokenizer) { current_tokenizer = tokenizer; }

ControlTokenScope::~ControlTokenScope() { current_tokenizer = nullptr; }

Needle::Needle(const MarkedText& text) : text_(text.str()) {
  if (current_tokenizer == nullptr) return;
  text.ForEachRun([&](std::string_view run, Origin origin) {
    Spend(origin == Origin::kClient ? 1 : run.size());
    if (origin == Origin::kClient || control_end_ > 0) return;
    const std::string_view token = current_tokenizer->FindControlToken(run);
    if (token.empty()) return;
    control_begin_ = token.data() - text_.data();
    control_end_ = control_begin_ + token.size();
  });
}

bool Needle::MatchesAt(const MarkedText& text, size_t at) const {
  Spend(size());
  return std::string_view(text.str()).substr(at).starts_with(text_) && CountsAt(text, at);
}

size_t Needle::FindIn(const MarkedText& text, size_t from) const {
  size_t at = Search(text.str(), text_, from);
  while (at != std::string_view::npos && !CountsAt(text, at))
    at = Search(text.str(), text_, at + 1);
  return at;
}

size_t Needle::FindLastIn(const MarkedText& text, size_t end) const {
  for (; end >= size(); --end) {
    if (text.str()[end - 1] == text_.back() && MatchesBefore(text, end)) return end - size();
  }
  return std::string_view::npos;
}

size_t Search(std::string_view text, std::string_view part, size_t from) {
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const size_t at = found == nullptr ? std::string_view::npos : found - text.data();
  Spend(std::min(at, text.size()) - from + std::min(part.size(), text.size()));
  return at;
}

}  // namespace tandem::text::jinja
