// The activations of a GEMM, in the layout that the inner loops read.
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/cpu/scratch.h"

namespace tandem::kernels::cpu {

// A view of [rows, K] activations that are stored as [K / kBlockK, rows, kBlockK], in F32, BF16 or
// an integer format.
class PackedInput {
 public:
  PackedInput() = default;
  // Makes uninitialized rows in `memory`, for weights in the format `panels`.
  PackedInput(const Isa& isa, WeightFormat panels, int rows, int size_k, Scratch& memory);

  static WeightFormat FormatFor(const Isa& isa, WeightFormat panels) {
    if (IsInteger(panels)) return panels;
    const bool narrow = panels == WeightFormat::kBf16 || panels == WeightFormat::kFp8;
    return isa.bf16_rows && narrow ? WeightFormat::kBf16 : WeightFormat::kF32;
  }

  int rows() const { return rows_; }
  size_t bytes() const { return rows_ * row_bytes_ * CeilDiv(size_k_, kBlockK); }

  // In an integer format, `k_index` must be the first of a block.
  std::byte* At(int row, int k_index) const {
    return data_ + k_index / kBlockK * block_bytes_ + row * row_bytes_ +
           k_index % kBlockK * (row_bytes_ / kBlockK);
  }

  PackedInput Slice(int first, int rows) const {
    PackedInput slice = *this;
    slice.data_ = At(first, 0);
    slice.rows_ = rows;
    return slice;
  }

  // These set a whole row, from F32 or from BF16.
  void Set(int row, const float* values) const;
  void Set(int row, const uint16_t* values) const;

  // Sets `count` values that lie within one block. In an integer format, they must be the whole
  // block.
  void SetBlock(int row, int first, int count, const float* values) const;
  // Sets kPanelWidth columns of every row, in F32 or BF16.
  void SetPanel(int first, const float* values) const;

 private:
  void PadToPair(int row) const;

  const Isa* isa_ = nullptr;
  std::byte* data_ = nullptr;
  ptrdiff_t row_bytes_ = 0;
  ptrdiff_t block_bytes_ = 0;
  int rows_ = 0;
  int size_k_ = 0;
  WeightFormat format_ = WeightFormat::kF32;
};

}  // namespace tandem::kernels::cpu
