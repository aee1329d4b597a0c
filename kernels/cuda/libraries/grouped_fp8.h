// The experts' grouped GEMM through CUTLASS, on Hopper. The host never learns the groups' sizes.
#pragma once

#include <cuda.h>

#include "kernels/cuda/args/kernel.h"

namespace tandem::kernels::cuda {

// Group g multiplies the rows from offsets[g] to offsets[g + 1] with weights[g]. N and K are
// multiples of 128, and all tensors are contiguous.
struct GroupedFp8 {
  const uint8_t* in;
  // [rows, K / 128]
  const float* in_scales;
  const int32_t* offsets;
  const Weights* weights;
  int groups;
  int size_n;
  int size_k;
  int multiprocessors;
  // BF16.
  void* out;
  // WorkBytes of device memory.
  std::byte* work = nullptr;

  size_t WorkBytes() const;
  // Returns null, or what went wrong.
  const char* Run(CUstream stream) const;
};

}  // namespace tandem::kernels::cuda
