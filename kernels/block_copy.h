#pragma once

#include <cstdint>

namespace tandem::kernels {

// One block's byte offsets for ElementwiseOps::CopyBlocks. Both are multiples of 16.
struct BlockCopy {
  int64_t from;
  int64_t to;
};

}  // namespace tandem::kernels
