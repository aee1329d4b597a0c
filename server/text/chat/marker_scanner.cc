#include "server/text/chat/marker_scanner.h"

#include <algorithm>

namespace tandem::text {

std::optional<MarkerScanner::Piece> MarkerScanner::Next(
    const Markers& markers, std::span<const std::string_view> token_markers) {
  if (held_.empty()) return std::nullopt;
  const char first = held_.front();
  const std::string_view rest = std::string_view(held_).substr(1);
  for (const std::string_view marker : markers) {
    if (marker.empty() || Unflagged(first) != '<') continue;
    if (first != kTokenFlag && std::ranges::count(token_markers, marker) > 0) continue;
    if (rest.starts_with(marker.substr(1))) {
      held_.erase(0, marker.size());
      return Piece{.marker = marker};
    }
    if (marker.substr(1).starts_with(rest)) return std::nullopt;
  }
  held_.erase(0, 1);
  return Piece{.byte = first};
}

}  // namespace tandem::text
