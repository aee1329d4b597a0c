// Writing pages, in the layouts of kernels/kv_format.h.
#pragma once

#include "kernels/cuda/args/kernel.h"
#include "kernels/kv_format.h"

namespace tandem::kernels::cuda {

// Pages of [head][head_bytes].
struct HeadPages {
  std::byte* data;
  int heads;
  int head_bytes;
  HeadLayout layout;

  TANDEM_ON_BOTH std::byte* Head(int page, int head) const {
    return data + (static_cast<size_t>(page) * heads + head) * head_bytes;
  }
};

// A block for each row.
struct StoreKvArgs {
  Count count;
  const int32_t* slot_mapping;
  View<float> keys;
  View<float> values;
  HeadPages pages;
  bool fp8;
};
inline constexpr Kernel<StoreKvArgs> kStoreKv{"StoreKv"};

// A block for each row.
struct StoreMlaKvArgs {
  Count count;
  const int32_t* slot_mapping;
  View<float> rows;
  std::byte* pages;
  bool fp8;
};
inline constexpr Kernel<StoreMlaKvArgs> kStoreMlaKv{"StoreMlaKv", 128};

// The listed pages' rows in BF16, one page after another. A block for each page.
struct ReadLatentsArgs {
  const int32_t* block_table;
  const std::byte* pages;
  bool fp8;
  uint16_t* rows;
};
inline constexpr Kernel<ReadLatentsArgs> kReadLatents{"ReadLatents"};

// Makes BF16 pages from each head's keys and values, and the RoPE keys in `latents`. A block for
// each page (x) and head (y).
struct PackHeadsArgs {
  const uint16_t* latents;
  Values keys;
  Values values;
  int nope_dim;
  HeadPages pages;
};
inline constexpr Kernel<PackHeadsArgs> kPackHeads{"PackHeads"};

}  // namespace tandem::kernels::cuda
