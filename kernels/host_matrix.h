// Weight matrices as a checkpoint stores them. All of this follows the table in weight_format.h, so
// callers need not know one format from another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/weight_format.h"

namespace tandem::kernels {

// A row-major matrix of shape [rows, cols] in host memory, which the view does not own.
struct HostMatrix {
  WeightFormat format = WeightFormat::kF32;
  int rows = 0;
  int cols = 0;
  // It need not be aligned.
  const std::byte* data = nullptr;
  // [scale_rows(), scale_cols()] of the format's scale type, aligned for that type.
  const void* scales = nullptr;

  constexpr const WeightFormatInfo& info() const { return InfoOf(format); }
  constexpr size_t row_bytes() const { return info().BytesFor(cols); }
  constexpr size_t value_bytes() const { return row_bytes() * rows; }

  // These are 0 if the format has no scales.
  constexpr int scale_rows() const {
    return info().has_scales() ? CeilDiv(rows, info().block_rows) : 0;
  }
  constexpr int scale_cols() const {
    return info().has_scales() ? CeilDiv(cols, info().block_cols) : 0;
  }
  constexpr size_t scale_count() const { return static_cast<size_t>(scale_rows()) * scale_cols(); }
  constexpr size_t scale_bytes() const { return scale_count() * SizeOf(info().scale_type); }

  // Whether a slice may begin at this row, which it cannot within a block of scales.
  constexpr bool CanSliceAt(int row) const { return row % info().block_rows == 0; }
  // matrix[first : first + count, :], without a copy. CanSliceAt(first) must hold.
  HostMatrix SliceRows(int first, int count) const;

  // The weight at [row, col], with its scale applied.
  float At(int row, int col) const;
  // The same for `count` weights of a row from column `first` on, which must share one scale.
  void Read(int row, int first, int count, float* out) const;
};

// A HostMatrix together with its memory.
struct OwnedMatrix {
  WeightFormat format = WeightFormat::kF32;
  int rows = 0;
  int cols = 0;
  std::vector<std::byte> values;
  std::vector<std::byte> scales;

  HostMatrix view() const { return {format, rows, cols, values.data(), scales.data()}; }
};

// The format of a tensor with this dtype, such as "BF16".
std::optional<WeightFormat> FormatOfSafetensorsDtype(std::string_view dtype);

// Whether a transpose can keep the format: its values fill whole bytes and its blocks are square.
// Convert any other matrix first.
constexpr bool CanTranspose(WeightFormat format) {
  return InfoOf(format).bits % 8 == 0 && InfoOf(format).block_rows == InfoOf(format).block_cols;
}
OwnedMatrix Transpose(const HostMatrix& matrix);

// Dequantizes the matrix to `format`, which is kF32 or kBf16.
OwnedMatrix Convert(const HostMatrix& matrix, WeightFormat format);

// The size that is reported for the matrix on a device. It leaves out padding and scale tensors.
uint64_t PackedBytes(const HostMatrix& matrix, Quantization quantization);

}  // namespace tandem::kernels
