// Views of two-dimensional tensors, and the integer arithmetic of shapes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tandem::kernels {

constexpr int CeilDiv(int a, int b) { return (a + b - 1) / b; }
constexpr int RoundUp(int a, int b) { return CeilDiv(a, b) * b; }

// A tensor of shape [rows, cols] in device memory, which the view does not own.
template <typename T>
struct TensorViewOf {
  T* data = nullptr;
  int rows = 0;
  int cols = 0;
  // The number of elements from one row to the next.
  int stride = 0;

  T* operator[](int row) const { return data + static_cast<ptrdiff_t>(row) * stride; }

  // tensor[first : first + count, :]
  TensorViewOf Slice(int first, int count) const { return {(*this)[first], count, cols, stride}; }
  // tensor[:count, :]
  TensorViewOf First(int count) const { return Slice(0, count); }
  // tensor[:, first : first + count]
  TensorViewOf Columns(int first, int count) const { return {data + first, rows, count, stride}; }
  // tensor.view(-1, new_cols), of a contiguous tensor.
  TensorViewOf Reshape(int new_cols) const {
    return {data, rows * (cols / new_cols), new_cols, new_cols};
  }
};

// Activations are FP32, except for those that go to and from the routed experts.
using TensorView = TensorViewOf<float>;
using Bf16TensorView = TensorViewOf<uint16_t>;

}  // namespace tandem::kernels
