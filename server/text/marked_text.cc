#include "server/text/marked_text.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tandem::text {
namespace {

constexpr char kBeginClientText = '\xFD';
constexpr char kBeginMarkup = '\xFE';
constexpr char kEndMark = '\xFF';

bool IsMark(char byte) {
  return static_cast<uint8_t>(byte) >= static_cast<uint8_t>(kBeginClientText);
}

void AppendMarked(char begin, std::string_view text, std::string& out) {
  if (text.empty()) return;
  out += begin;
  out += text;
  out += kEndMark;
}

}  // namespace

std::string AsMarkup(std::string_view text) {
  std::string marked;
  AppendMarked(kBeginMarkup, text, marked);
  return marked;
}

std::string AsClientText(std::string_view text) {
  std::string marked;
  AppendMarked(kBeginClientText, text, marked);
  return marked;
}

MarkedText::MarkedText(std::string text, Origin origin) : text_(std::move(text)) {
  if (origin == Origin::kClient) AddRange(0, text_.size());
}

MarkedText MarkedText::Parse(std::string_view marked, Origin unmarked) {
  MarkedText text;
  text.text_.reserve(marked.size());
  std::vector<Origin> open;
  while (true) {
    const size_t mark = std::find_if(marked.begin(), marked.end(), IsMark) - marked.begin();
    text.Append(marked.substr(0, mark), open.empty() ? unmarked : open.back());
    if (mark == marked.size()) return text;
    if (marked[mark] != kEndMark) {
      open.push_back(marked[mark] == kBeginMarkup ? Origin::kTemplate : Origin::kClient);
    } else if (!open.empty()) {
      open.pop_back();
    }
    marked.remove_prefix(mark + 1);
  }
}

std::string MarkedText::ToMarkedString() const {
  std::string marked;
  marked.reserve(text_.size() + 2 * client_.size());
  ForEachRun([&](std::string_view run, Origin origin) {
    if (origin == Origin::kClient) {
      AppendMarked(kBeginClientText, run, marked);
    } else {
      marked += run;
    }
  });
  return marked;
}

bool MarkedText::HasClientText(size_t begin, size_t end) const {
  const Range* range = RangeFrom(begin);
  return begin < end && range != client_.end() && range->begin < end;
}

void MarkedText::Append(std::string_view text, Origin origin) {
  if (origin == Origin::kClient) AddRange(size(), size() + text.size());
  text_ += text;
}

void MarkedText::Append(const MarkedText& source, std::string_view part) {
  if (part.empty()) return;
  const size_t begin = part.data() - source.text_.data();
  const size_t end = begin + part.size();
  for (const Range* range = source.RangeFrom(begin);
       range != source.client_.end() && range->begin < end; ++range) {
    AddRange(size() + std::max<size_t>(range->begin, begin) - begin,
             size() + std::min<size_t>(range->end, end) - begin);
  }
  text_ += part;
}

MarkedText MarkedText::Part(std::string_view part) const {
  MarkedText result;
  result.Append(*this, part);
  return result;
}

const MarkedText::Range* MarkedText::RangeFrom(size_t at) const {
  return std::partition_point(client_.begin(), client_.end(),
                              [&](const Range& range) { return range.end <= at; });
}

void MarkedText::AddRange(size_t begin, size_t end) {
  if (begin == end) return;
  if (!client_.empty() && client_.back().end == begin) {
    client_.back().end = static_cast<uint32_t>(end);
  } else {
    client_.push_back({static_cast<uint32_t>(begin), static_cast<uint32_t>(end)});
  }
}

}  // namespace tandem::text
