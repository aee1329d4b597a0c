// What a model keeps for a sequence between steps. Layers declare their cache groups, and the page
// pool, the KV links, the disk cache and the planner see only that list.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/token.h"

namespace tandem {

// One kind of cached data of one layer, such as MLA's latents, an indexer's keys or a window.
struct CacheGroup {
  enum class Kind : uint8_t {
    // Rows that grow with the sequence. They live in pages, which a block table lists.
    kPaged,
    // State of a fixed size, such as a sliding window. Each sequence has one state slot.
    kState,
  };

  Kind kind = Kind::kPaged;
  // Names what is inside the bytes, such as "gqa-bf16-3x64". Only the layer's kernels know that.
  std::string format;
  // The size of one row, or of one sequence's whole state.
  size_t row_bytes = 0;
  // A compressed cache has one row for several tokens. The row lives in the page of its last token.
  int tokens_per_row = 1;
  // Whether the drafter writes it. Such groups come last, and the target model works without them.
  bool drafter = false;

  bool paged() const { return kind == Kind::kPaged; }
  // The size of one page, or of one state slot.
  size_t block_bytes() const {
    return paged() ? row_bytes * ((kPageTokens + tokens_per_row - 1) / tokens_per_row) : row_bytes;
  }

  bool operator==(const CacheGroup&) const = default;
};

}  // namespace tandem
