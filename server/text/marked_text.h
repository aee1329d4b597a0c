// Text that remembers which of its bytes a client wrote, so that a control token such as
// <|im_start|> counts only where the template or the router wrote all of it.
//
// It has two forms. MarkedText keeps the client's ranges beside the text. A "marked string" is a
// std::string with marks in it, which survives concatenation and fits in a JSON value. The marks
// are bytes that UTF-8 never uses, so no client can send one.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace tandem::text {

enum class Origin : uint8_t { kTemplate, kClient };

// These return marked strings. Calls may be nested, and the innermost one decides.
// Control tokens in `text` keep their meaning, even within a user's message.
std::string AsMarkup(std::string_view text);
// Control tokens in `text` are plain text, even within an assistant's message.
std::string AsClientText(std::string_view text);

// The text must be under 4 GiB.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string text, Origin origin = Origin::kTemplate);

  // Reads a marked string. Text outside any mark has the origin `unmarked`.
  static MarkedText Parse(std::string_view marked, Origin unmarked);
  // Returns a marked string in which only the client's text has marks.
  std::string ToMarkedString() const;

  const std::string& str() const { return text_; }
  size_t size() const { return text_.size(); }
  // The memory that the text and its ranges take.
  size_t Bytes() const { return text_.size() + client_.size() * sizeof(Range); }

  bool HasClientText() const { return !client_.empty(); }
  // Whether the client wrote any byte from `begin` up to `end`.
  bool HasClientText(size_t begin, size_t end) const;

  void Append(std::string_view text, Origin origin = Origin::kTemplate);
  // `part` must point into `source.str()`, and `source` must be another object.
  void Append(const MarkedText& source, std::string_view part);
  void Append(const MarkedText& source) { Append(source, source.str()); }

  // `part` must point into str().
  MarkedText Part(std::string_view part) const;

  // Calls `visit(std::string_view run, Origin origin)` for each longest run of one origin.
  template <typename Visit>
  void ForEachRun(const Visit& visit) const {
    const std::string_view text = text_;
    size_t done = 0;
    for (const auto [begin, end] : client_) {
      if (done < begin) visit(text.substr(done, begin - done), Origin::kTemplate);
      visit(text.substr(begin, end - begin), Origin::kClient);
      done = end;
    }
    if (done < text.size()) visit(text.substr(done), Origin::kTemplate);
  }

 private:
  struct Range {
    uint32_t begin, end;
  };

  // The first range that ends after the byte `at`.
  const Range* RangeFrom(size_t at) const;
  void AddRange(size_t begin, size_t end);

  std::string text_;
  // In order. None is empty, and no two touch.
  absl::InlinedVector<Range, 2> client_;
};

}  // namespace tandem::text
