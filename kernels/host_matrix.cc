#include "kernels/host_matrix.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/status.h"
#include "kernels/numbers.h"

namespace tandem::kernels {
namespace {

template <typename T>
T LoadUnaligned(const std::byte* data, size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

float ScaleAt(const HostMatrix& matrix, int row, int col) {
  const int index = matrix.info().ScaleIndex(row, col, matrix.cols);
  switch (matrix.info().scale_type) {
    case ScaleType::kF32:
      return static_cast<const float*>(matrix.scales)[index];
    case ScaleType::kNone:
      break;
  }
  return 1;
}

const std::array<float, 256>& Fp8Values() {
  static const auto kValues = [] {
    std::array<float, 256> values{};
    for (int code = 0; code < 256; ++code) values[code] = Fp8ToFloat(code);
    return values;
  }();
  return kValues;
}

template <size_t kBytes>
void TransposeElements(const std::byte* in, size_t rows, size_t cols, std::byte* out) {
  for (size_t col = 0; col < cols; ++col) {
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(out + (col * rows + row) * kBytes, in + (row * cols + col) * kBytes, kBytes);
    }
  }
}

std::vector<std::byte> Transposed(const void* in, size_t rows, size_t cols, size_t element_bytes) {
  std::vector<std::byte> out(rows * cols * element_bytes);
  const auto transpose = element_bytes == 1   ? TransposeElements<1>
                         : element_bytes == 2 ? TransposeElements<2>
                                              : TransposeElements<4>;
  transpose(static_cast<const std::byte*>(in), rows, cols, out.data());
  return out;
}

}  // namespace

HostMatrix HostMatrix::SliceRows(int first, int count) const {
  TANDEM_CHECK(CanSliceAt(first));
  const size_t skipped_scales = HostMatrix{format, first, cols}.scale_bytes();
  return {format, count, cols, data + row_bytes() * first,
          static_cast<const std::byte*>(scales) + skipped_scales};
}

float HostMatrix::At(int row, int col) const {
  float value = 0;
  Read(row, col, 1, &value);
  return value;
}

void HostMatrix::Read(int row, int first, int count, float* out) const {
  const std::byte* in = data + row_bytes() * row;
  switch (format) {
    case WeightFormat::kF32:
      for (int i = 0; i < count; ++i) out[i] = LoadUnaligned<float>(in, first + i);
      return;
    case WeightFormat::kF16:
      for (int i = 0; i < count; ++i) out[i] = F16ToFloat(LoadUnaligned<uint16_t>(in, first + i));
      return;
    case WeightFormat::kBf16:
      for (int i = 0; i < count; ++i) out[i] = Bf16ToFloat(LoadUnaligned<uint16_t>(in, first + i));
      return;
    case WeightFormat::kFp8: {
      const std::array<float, 256>& values = Fp8Values();
      const float scale = ScaleAt(*this, row, first);
      for (int i = 0; i < count; ++i) out[i] = values[static_cast<uint8_t>(in[first + i])] * scale;
      return;
    }
    case WeightFormat::kInt16:
    case WeightFormat::kInt8:
      break;
  }
  CheckFailed("a checkpoint stores this format", __FILE__, __LINE__);
}

std::optional<WeightFormat> FormatOfSafetensorsDtype(std::string_view dtype) {
  for (int index = 0; index < kNumWeightFormats; ++index) {
    const char* name = kWeightFormats[index].safetensors_dtype;
    if (name != nullptr && dtype == name) return static_cast<WeightFormat>(index);
  }
  return std::nullopt;
}

OwnedMatrix Transpose(const HostMatrix& matrix) {
  TANDEM_CHECK(CanTranspose(matrix.format));
  return {matrix.format, matrix.cols, matrix.rows,
          Transposed(matrix.data, matrix.rows, matrix.cols, matrix.info().BytesFor(1)),
          Transposed(matrix.scales, matrix.scale_rows(), matrix.scale_cols(),
                     SizeOf(matrix.info().scale_type))};
}

OwnedMatrix Convert(const HostMatrix& matrix, WeightFormat format) {
  TANDEM_CHECK(format == WeightFormat::kF32 || format == WeightFormat::kBf16);
  OwnedMatrix converted{format, matrix.rows, matrix.cols};
  converted.values.resize(converted.view().value_bytes());
  const int step = matrix.info().has_scales() ? matrix.info().block_cols : matrix.cols;
  std::vector<float> values(matrix.cols);
  for (int row = 0; row < matrix.rows; ++row) {
    for (int first = 0; first < matrix.cols; first += step) {
      matrix.Read(row, first, std::min(step, matrix.cols - first), &values[first]);
    }
    std::byte* out = converted.values.data() + converted.view().row_bytes() * row;
    if (format == WeightFormat::kF32) {
      std::ranges::copy(values, reinterpret_cast<float*>(out));
    } else {
      std::ranges::transform(values, reinterpret_cast<uint16_t*>(out), FloatToBf16);
    }
  }
  return converted;
}

uint64_t PackedBytes(const HostMatrix& matrix, Quantization quantization) {
  if (quantization != Quantization::kInt8) return matrix.value_bytes();
  const WeightFormatInfo& int8 = InfoOf(WeightFormat::kInt8);
  const uint64_t count = static_cast<uint64_t>(matrix.rows) * matrix.cols;
  return int8.BytesFor(count) + SizeOf(int8.scale_type) * count / int8.block_cols;
}

}  // namespace tandem::kernels
