// Dense GEMMs through cuBLASLt: BF16, or FP8 with block scales. They accumulate in FP32.
#pragma once

#include "kernels/cuda/host/command_list.h"
#include "kernels/ops/linear.h"

namespace tandem::kernels::cuda {

// out = weights · in, or out += that.
struct CublasGemm {
  Matrix weights;
  // The stride of the weights' rows and of the input's rows, in values.
  int pitch = 0;
  // A multiple of 4.
  int rows = 0;
  // Aligned to 16 bytes, in every row.
  Values out;
  bool add = false;
  // It has the same format as the weights.
  const void* in = nullptr;
  // For FP8: [K / 128, rows].
  const float* in_scales = nullptr;
};

class Cublas {
 public:
  static absl::StatusOr<std::unique_ptr<Cublas>> Open(Gpu& gpu);

  // The library needs a row of the weights' scales to be a multiple of 4 long.
  static bool Takes(const Matrix& weights) {
    return weights.rows % 16 == 0 &&
           (weights.format == WeightFormat::kBf16 ||
            (weights.format == WeightFormat::kFp8 && weights.cols % (4 * kFp8BlockSize) == 0));
  }

  virtual ~Cublas() = default;

  // Empty if the library has no kernel for it. The call must not outlive this.
  virtual LibraryCall Prepare(const CublasGemm& gemm) = 0;
};

}  // namespace tandem::kernels::cuda
