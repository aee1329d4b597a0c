// How the two sides of a CPU GEMM are laid out in each weight format. The activations are [M, K],
// and the weights are [N, K].
//
// In the integer formats, each row of either side has a scale for each block along K, and the sum
// over a block is exact.
//
// kInt16 holds BF16 weights for processors that multiply integers faster than floats. A block's L2
// norm is below 2^15 for the activations and 2^16 for the weights, so no sum exceeds 2^31.
//
// kInt8 first applies a Hadamard transform to each kHadamardSize values of both sides. That keeps
// their dot product, and spreads out the few outliers that would make the scale coarse.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/kv_format.h"
#include "kernels/weight_format.h"

namespace tandem::kernels::cpu {

// A GEMM walks K in blocks of this size, in order, and adds each block's sum to the total.
inline constexpr int kBlockK = kFp8BlockSize;
static_assert(InfoOf(WeightFormat::kInt16).block_cols == kBlockK &&
              InfoOf(WeightFormat::kInt8).block_cols == kBlockK);

inline constexpr int kHadamardSize = 64;

constexpr bool IsInteger(WeightFormat format) { return InfoOf(format).integer_gemm; }
constexpr size_t ValueBytes(WeightFormat format) { return InfoOf(format).BytesFor(1); }

// Both sides are padded with zeros to this K.
constexpr int PaddedK(WeightFormat format, int size_k) {
  return RoundUp(size_k, format == WeightFormat::kInt8 ? kHadamardSize : 2);
}

// One block of one row of either side, in an integer format.
template <typename Integer>
struct IntegerBlock {
  // INT8 weights have 128 added, since the instructions take one side as unsigned.
  Integer values[kBlockK];
  float scale;
  // The initial value of the accumulators of a row of activations, which cancels that 128.
  int32_t start;
};

// The bytes from one row of a block of activations to the next.
constexpr ptrdiff_t RowBytes(WeightFormat format) {
  if (format == WeightFormat::kInt16) return sizeof(IntegerBlock<int16_t>);
  if (format == WeightFormat::kInt8) return sizeof(IntegerBlock<int8_t>);
  return static_cast<ptrdiff_t>(InfoOf(format).BytesFor(kBlockK));
}

// In an integer format, a panel's block is its kPanelWidth scales, and then 32-bit words as
// [word, n]. BF16 and FP8 panels follow PanelIndex, and F16 and F32 panels are [k, n].
constexpr size_t ScaleBytes(WeightFormat format) {
  return IsInteger(format) ? sizeof(float) * kPanelWidth : 0;
}

constexpr size_t PanelBytes(WeightFormat format, int size_k) {
  return ScaleBytes(format) * CeilDiv(size_k, kBlockK) +
         InfoOf(format).BytesFor(kPanelWidth) * PaddedK(format, size_k);
}

}  // namespace tandem::kernels::cpu
