// The table of weight formats. A new format is a row here, a case in host_matrix.cc that decodes
// one element, and an inner GEMM loop on each back end that is to run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>

#include "kernels/tensor.h"

namespace tandem::kernels {

// In the order of kWeightFormats.
enum class WeightFormat : uint8_t { kF32, kF16, kBf16, kFp8, kInt16, kInt8 };

enum class ScaleType : uint8_t { kNone, kF32 };

constexpr size_t SizeOf(ScaleType type) { return type == ScaleType::kF32 ? 4 : 0; }

// FP8 is E4M3 without infinities.
inline constexpr float kFp8Max = 448;
// FP8 weights, activations and MLA pages have one scale for this many consecutive values.
inline constexpr int kFp8BlockSize = 128;

struct WeightFormatInfo {
  const char* name;
  // The dtype of the values in a safetensors file. Null for a format that only LinearOps::Pack
  // makes, and that keeps its scales among its values.
  const char* safetensors_dtype;
  // Of one value.
  int bits;
  // A weight is its value times the scale of its block of [block_rows, block_cols] weights.
  ScaleType scale_type = ScaleType::kNone;
  int block_rows = 1;
  int block_cols = 1;
  // Whether its GEMM quantizes the activations as well, and sums integers.
  bool integer_gemm = false;

  constexpr bool has_scales() const { return scale_type != ScaleType::kNone; }
  // Whether the scales are a tensor of their own.
  constexpr bool has_scale_tensor() const { return has_scales() && safetensors_dtype != nullptr; }
  // The size of `count` consecutive values.
  constexpr size_t BytesFor(size_t count) const { return (count * bits + 7) / 8; }
  // The index in the scale tensor of the weight [row, col] of a matrix with `cols` columns.
  constexpr int ScaleIndex(int row, int col, int cols) const {
    return row / block_rows * CeilDiv(cols, block_cols) + col / block_cols;
  }
};

inline constexpr WeightFormatInfo kWeightFormats[] = {
    {"f32", "F32", 32},
    {"f16", "F16", 16},
    {"bf16", "BF16", 16},
    {"fp8", "F8_E4M3", 8, ScaleType::kF32, kFp8BlockSize, kFp8BlockSize},
    {"int16", nullptr, 16, ScaleType::kF32, 1, 128, /*integer_gemm=*/true},
    {"int8", nullptr, 8, ScaleType::kF32, 1, 128, /*integer_gemm=*/true},
};
inline constexpr int kNumWeightFormats = std::size(kWeightFormats);

constexpr const WeightFormatInfo& InfoOf(WeightFormat format) {
  return kWeightFormats[static_cast<int>(format)];
}

// How far LinearOps::Pack may change weights in order to multiply them faster.
enum class Quantization : uint8_t {
  kNone,
  // BF16 weights may become INT16. That moves them far less than their rounding to BF16 did.
  kAllowInt16,
  // W8A8: both the weights and the activations are rounded to 8-bit integers.
  kInt8,
};

// A weight matrix of shape [rows, cols], which is [N, K], in the layout of the device that packed
// it. That device owns the memory.
struct Matrix {
  WeightFormat format = WeightFormat::kF32;
  int rows = 0;
  int cols = 0;
  const std::byte* data = nullptr;
  // The scale tensor, as in HostMatrix, if the format has one.
  const void* scales = nullptr;

  // For a format with ScaleType::kF32.
  const float* f32_scales() const { return static_cast<const float*>(scales); }
};

}  // namespace tandem::kernels
