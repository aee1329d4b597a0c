#include "server/text/text_stream.h"

#include <algorithm>
#include <utility>

#include "server/text/utf8.h"

namespace tandem::text {

bool TextStream::Stop::Advance(char byte) {
  const auto step = [&](uint32_t length, char next) {
    while (length > 0 && text[length] != next) length = borders[length - 1];
    return text[length] == next ? length + 1 : 0;
  };
  matched = step(matched, byte);
  if (matched > borders.size()) borders.push_back(step(borders.back(), text[borders.size()]));
  if (matched < text.size()) return false;
  matched = borders.back();
  return true;
}

TextStream::TextStream(Tokenizer tokenizer, std::vector<std::string> stops, bool skip_special)
    : tokenizer_(std::move(tokenizer)), skip_special_(skip_special) {
  for (std::string& stop : stops) {
    if (!stop.empty() && ValidUtf8Bytes(stop) == stop.size()) stops_.push_back({std::move(stop)});
  }
}

bool TextStream::Skips(Token token) const {
  return skip_special_ && tokenizer_.IsSpecial(token) && std::ranges::count(kept_, token) == 0;
}

int TextStream::OffsetOf(Token next) const {
  const std::string_view bytes = tokenizer_.Bytes(next);
  if (partial_.empty() || bytes.empty() || Skips(next)) return characters_;
  const bool continues = FirstCharacter(partial_ + bytes[0]).bytes > partial_.size();
  return characters_ + (continues ? 0 : 1);
}

std::string TextStream::Decode(Token token) {
  if (stopped_ || Skips(token)) return {};
  partial_ += tokenizer_.Bytes(token);
  std::string text;
  partial_.erase(0, AppendRepaired(partial_, /*last=*/false, text));
  characters_ += static_cast<int>(CountCharacters(text));
  if (std::ranges::count(kept_, token) > 0) {
    text[text.size() - tokenizer_.Bytes(token).size()] = kTokenFlag;
  }
  return text;
}

std::string TextStream::DecodeRest() {
  if (stopped_) return {};
  std::string text;
  AppendRepaired(std::exchange(partial_, {}), /*last=*/true, text);
  characters_ += static_cast<int>(CountCharacters(text));
  return text;
}

std::string TextStream::FilterLast(std::string text) {
  text = Filter(std::move(text), /*may_stop=*/true);
  if (stopped_) return text;
  text.append(held_, sent_);
  held_.clear();
  sent_ = withheld_ = 0;
  for (Stop& stop : stops_) stop.matched = 0;
  return text;
}

std::string TextStream::Filter(std::string text, bool may_stop) {
  if (stopped_) return {};
  if (stops_.empty() || text.empty()) return text;
  withheld_ += text.size();
  size_t hold = 0;
  for (const char byte : text) {
    held_ += byte;
    hold = 0;
    size_t complete = 0;
    for (Stop& stop : stops_) {
      if (stop.Advance(Unflagged(byte))) complete = std::max(complete, stop.text.size());
      hold = std::max<size_t>(hold, stop.matched);
    }
    if (complete > 0 && may_stop) {
      stopped_ = true;
      hold = complete;
      break;
    }
  }
  // A stop string begins with a whole character, so this cut falls between two.
  text.assign(held_, sent_, held_.size() - hold - sent_);
  sent_ += text.size();
  withheld_ -= text.size();
  // Compacting only when the sent part is as long as the held part keeps the cost per byte
  // constant.
  if (sent_ >= hold) held_.erase(0, std::exchange(sent_, 0));
  return text;
}

}  // namespace tandem::text
