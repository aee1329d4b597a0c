// Searching in strings. A template that looks for a control token, as in `'</think>' in content`,
// does not find one that a client typed, since that is plain text.
#pragma once

#include <string_view>

#include "server/text/marked_text.h"
#include "server/text/tokenizer.h"

namespace tandem::text::jinja {

// While it lives, the calling thread's needles know the control tokens of `tokenizer`, which may be
// null. Without one, they search exactly as Python does.
class ControlTokenScope {
 public:
  explicit ControlTokenScope(const Tokenizer* tokenizer);
  ~ControlTokenScope();
  ControlTokenScope(const ControlTokenScope&) = delete;
  ControlTokenScope& operator=(const ControlTokenScope&) = delete;
};

// A string to search for. It points into the text that it is made from.
class Needle {
 public:
  explicit Needle(const MarkedText& text);

  size_t size() const { return text_.size(); }

  bool MatchesAt(const MarkedText& text, size_t at) const;
  bool MatchesBefore(const MarkedText& text, size_t end) const {
    return end >= size() && MatchesAt(text, end - size());
  }

  // The offset of the first match at or after `from`, or npos.
  size_t FindIn(const MarkedText& text, size_t from = 0) const;
  // The offset of the last match that ends at or before `end`, or npos. The needle is not empty.
  size_t FindLastIn(const MarkedText& text, size_t end) const;

 private:
  bool CountsAt(const MarkedText& text, size_t at) const {
    return !text.HasClientText(at + control_begin_, at + control_end_);
  }

  std::string_view text_;
  // The first control token in `text_`. The range is empty if there is none, or if it is a
  // client's.
  size_t control_begin_ = 0;
  size_t control_end_ = 0;
};

// Like string_view::find, but in linear time.
size_t Search(std::string_view text, std::string_view part, size_t from = 0);

}  // namespace tandem::text::jinja
