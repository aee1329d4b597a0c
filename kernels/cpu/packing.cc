#include "kernels/cpu/packing.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/numbers.h"

namespace tandem::kernels::cpu {
namespace {

// Transposes `rows` rows of `row_bytes` in units of `kUnit` bytes. A row may end in part of a unit.
template <size_t kUnit>
void Interleave(const std::byte* in, int rows, size_t row_bytes, std::byte* out) {
  // Few enough that what is being written stays in the first-level cache.
  constexpr size_t kUnitsAtOnce = 128;
  const size_t units = row_bytes / kUnit;
  for (size_t first = 0; first < units; first += kUnitsAtOnce) {
    const size_t end = std::min(units, first + kUnitsAtOnce);
    for (int row = 0; row < rows; ++row) {
      for (size_t unit = first; unit < end; ++unit) {
        std::memcpy(out + (unit * kPanelWidth + row) * kUnit, in + row * row_bytes + unit * kUnit,
                    kUnit);
      }
    }
  }
  for (int row = 0; row < rows; ++row) {
    std::memcpy(out + (units * kPanelWidth + row) * kUnit, in + row * row_bytes + units * kUnit,
                row_bytes % kUnit);
  }
}

template <typename Integer>
void PackIntegers(const HostMatrix& matrix, int first_row, int rows, WeightFormat format,
                  void (*round)(const float*, int, Side, IntegerBlock<Integer>&),
                  std::byte* panel) {
  for (int first = 0; first < matrix.cols; first += kBlockK) {
    const int count = std::min(kBlockK, matrix.cols - first);
    const size_t words = sizeof(Integer) * PaddedK(format, count) / 4;
    std::byte* const out = panel + PanelBytes(format, first);
    for (size_t row = 0; std::cmp_less(row, rows); ++row) {
      alignas(64) float values[kBlockK];
      matrix.Read(first_row + static_cast<int>(row), first, count, values);
      IntegerBlock<Integer> block;
      round(values, count, Side::kWeights, block);
      std::memcpy(out + 4 * row, &block.scale, 4);
      for (size_t word = 0; word < words; ++word) {
        std::memcpy(out + ScaleBytes(format) + 4 * (word * kPanelWidth + row),
                    block.values + word * (4 / sizeof(Integer)), 4);
      }
    }
  }
}

void UnpackInt8(const Isa& isa, const std::byte* panel, int lane, int cols, float* out) {
  for (int first = 0; first < cols; first += kHadamardSize) {
    const std::byte* block = panel + PanelBytes(WeightFormat::kInt8, first - first % kBlockK);
    const float scale = reinterpret_cast<const float*>(block)[lane];
    const auto* bytes = reinterpret_cast<const uint8_t*>(block + ScaleBytes(WeightFormat::kInt8));
    float values[kHadamardSize];
    for (int i = 0; i < kHadamardSize; ++i) {
      const int k_index = first % kBlockK + i;
      const int whole = bytes[(k_index / 4 * kPanelWidth + lane) * 4 + i % 4] - 128;
      values[i] = scale * static_cast<float>(whole);
    }
    isa.hadamard(values);
    std::copy_n(values, std::min(kHadamardSize, cols - first), out + first);
  }
}

}  // namespace

void PackPanel(const Isa& isa, const HostMatrix& matrix, WeightFormat format, int panel,
               std::byte* packed) {
  const int first = panel * kPanelWidth;
  const int rows = std::min(kPanelWidth, matrix.rows - first);
  std::byte* out = packed + PanelBytes(format, matrix.cols) * panel;
  if (format == WeightFormat::kInt8)
    return PackIntegers(matrix, first, rows, format, isa.to_int8, out);
  if (format == WeightFormat::kInt16)
    return PackIntegers(matrix, first, rows, format, isa.to_int16, out);
  const size_t row_bytes = matrix.row_bytes();
  const std::byte* in = matrix.data + row_bytes * first;
  // The unit is a pair of BF16 or FP8 values, or a single F32 or F16 value.
  if (matrix.format == WeightFormat::kBf16 || matrix.format == WeightFormat::kF32) {
    Interleave<4>(in, rows, row_bytes, out);
  } else {
    Interleave<2>(in, rows, row_bytes, out);
  }
}

void UnpackRow(const Isa& isa, const Matrix& matrix, int row, float* out) {
  const WeightFormat format = matrix.format;
  const std::byte* panel = matrix.data + PanelBytes(format, matrix.cols) * (row / kPanelWidth);
  const auto* halves = reinterpret_cast<const uint16_t*>(panel);
  const int lane = row % kPanelWidth;
  if (format == WeightFormat::kInt8) return UnpackInt8(isa, panel, lane, matrix.cols, out);
  for (int col = 0; col < matrix.cols; ++col) {
    switch (matrix.format) {
      case WeightFormat::kF32:
        out[col] = reinterpret_cast<const float*>(panel)[col * kPanelWidth + lane];
        break;
      case WeightFormat::kF16:
        out[col] = F16ToFloat(halves[col * kPanelWidth + lane]);
        break;
      case WeightFormat::kBf16:
        out[col] = Bf16ToFloat(halves[PanelIndex(lane, col)]);
        break;
      case WeightFormat::kFp8:
        out[col] =
            Fp8ToFloat(static_cast<uint8_t>(panel[PanelIndex(lane, col)])) *
            matrix.f32_scales()[InfoOf(WeightFormat::kFp8).ScaleIndex(row, col, matrix.cols)];
        break;
      case WeightFormat::kInt16:
      case WeightFormat::kInt8:
        break;
    }
  }
}

}  // namespace tandem::kernels::cpu
