// What the host and the kernels share. Each header in this folder declares a family of kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor.h"

#ifdef __CUDACC__
#define TANDEM_ON_BOTH __host__ __device__
#else
#define TANDEM_ON_BOTH
#endif

namespace tandem::kernels::cuda {

// kFoo describes the kernel that TANDEM_KERNEL(Foo) defines.
template <typename Arguments>
struct Kernel {
  using Args = Arguments;

  const char* name;
  int threads = 256;
  // How many blocks an SM is to have registers for.
  int resident = 1;
};

// A number of rows, in device memory. Grids are sized for a bucket of such numbers, so one CUDA
// graph serves the whole bucket. Thread blocks past the number do nothing.
using Count = const int32_t*;

// A TensorView without its number of rows, which would make each batch size a graph of its own.
template <typename T>
struct View {
  T* data = nullptr;
  int cols = 0;
  int stride = 0;

  TANDEM_ON_BOTH T* operator[](int row) const {
    return data + static_cast<ptrdiff_t>(row) * stride;
  }
};

template <typename T>
View<T> ViewOf(TensorViewOf<T> tensor) {
  return {tensor.data, tensor.cols, tensor.stride};
}

// A tensor of shape [rows, heads, dim] in FP32 or BF16. Rows are `stride` values apart, and heads
// `step` values.
struct Values {
  void* data = nullptr;
  bool bf16 = false;
  int stride = 0;
  int step = 0;

  TANDEM_ON_BOTH ptrdiff_t Index(int row, int head, int column) const {
    return static_cast<ptrdiff_t>(row) * stride + static_cast<ptrdiff_t>(head) * step + column;
  }
};

template <typename T>
Values ValuesOf(TensorViewOf<T> tensor, int step = 0) {
  return {tensor.data, sizeof(T) == 2, tensor.stride, step};
}

// A row-major matrix, whose rows are padded with zeros to a multiple of kTileK.
struct Weights {
  const std::byte* data = nullptr;
  const float* scales = nullptr;
};

inline constexpr int kTileK = 64;

// A TMA descriptor, as the driver encodes it.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

}  // namespace tandem::kernels::cuda
