// CudaLinear's packing. Weights stay row-major, with each row padded to a multiple of kTileK.
#include <algorithm>

#include "kernels/cuda/host/linear.h"

namespace tandem::kernels::cuda {
namespace {

// Returns the padded rows in `format`. They are made in `storage`, unless they are so already.
std::span<const std::byte> PadRows(HostMatrix matrix, WeightFormat format,
                                   std::vector<std::byte>& storage) {
  if (format != matrix.format) {
    storage = Convert(matrix, format).values;
    matrix = {format, matrix.rows, matrix.cols, storage.data()};
  }
  if (matrix.cols % kTileK == 0) return {matrix.data, matrix.value_bytes()};
  const size_t pitch = matrix.info().BytesFor(PaddedK(matrix.cols));
  std::vector<std::byte> padded(pitch * matrix.rows);
  for (int row = 0; row < matrix.rows; ++row) {
    std::copy_n(matrix.data + matrix.row_bytes() * row, matrix.row_bytes(), &padded[pitch * row]);
  }
  storage = std::move(padded);
  return storage;
}

std::span<const std::byte> ScaleTensorOf(const HostMatrix& matrix) {
  return {static_cast<const std::byte*>(matrix.scales), matrix.scale_bytes()};
}

}  // namespace

// No GEMM kernel takes F16.
WeightFormat CudaLinear::PackedFormat(WeightFormat stored, Quantization /*quantization*/) const {
  return stored == WeightFormat::kF16 ? WeightFormat::kF32 : stored;
}

absl::StatusOr<Matrix> CudaLinear::Pack(const HostMatrix& source, Quantization quantization,
                                        SharedArena* /*shared*/) {
  const auto upload = [&](std::span<const std::byte> host) -> absl::StatusOr<const std::byte*> {
    ASSIGN_OR_RETURN(const std::span<std::byte> copy, memory_.Allocate(host.size()));
    stream_.Upload(host, copy.data());
    return copy.data();
  };
  Matrix matrix{PackedFormat(source.format, quantization), source.rows, source.cols};
  std::vector<std::byte> storage;
  ASSIGN_OR_RETURN(matrix.data, upload(PadRows(source, matrix.format, storage)));
  if (InfoOf(matrix.format).has_scale_tensor()) {
    ASSIGN_OR_RETURN(matrix.scales, upload(ScaleTensorOf(source)));
  }
  return matrix;
}

absl::Status CudaLinear::Repack(const HostMatrix& source, const Matrix& target) {
  Gpu& gpu = stream_.gpu();
  std::vector<std::byte> storage;
  RETURN_IF_ERROR(gpu.CopyNow(PadRows(source, target.format, storage), target.data));
  if (!InfoOf(target.format).has_scale_tensor()) return absl::OkStatus();
  return gpu.CopyNow(ScaleTensorOf(source), target.scales);
}

size_t CudaLinear::DataBytes(const Matrix& matrix) const {
  return InfoOf(matrix.format).BytesFor(PaddedK(matrix.cols)) * matrix.rows;
}

}  // namespace tandem::kernels::cuda
