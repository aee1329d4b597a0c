// Finds markers such as </think> in a model's text, which arrives byte by byte.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "server/text/text_stream.h"

namespace tandem::text {

// Every marker begins with '<', or with kTokenFlag in its place. Not thread-safe.
class MarkerScanner {
 public:
  // Unused entries are empty.
  using Markers = std::array<std::string_view, 4>;

  // A marker, or one byte of text if `marker` is empty.
  struct Piece {
    std::string_view marker;
    char byte = 0;
  };

  // Returns false, and does not take `byte`, if it cannot be part of a marker.
  bool Hold(char byte) {
    if (held_.empty() && Unflagged(byte) != '<') return false;
    held_ += byte;
    return true;
  }

  // Takes the first piece of the held text, unless more bytes must decide what it is. Those of
  // `markers` that are among `token_markers` match only if they are flagged.
  std::optional<Piece> Next(const Markers& markers,
                            std::span<const std::string_view> token_markers);

  bool empty() const { return held_.empty(); }
  std::string TakeHeld() { return std::exchange(held_, {}); }

 private:
  std::string held_;
};

}  // namespace tandem::text
