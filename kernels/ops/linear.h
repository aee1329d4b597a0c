// Linear layers: packing their weights, and their GEMMs.
#pragma once

#include <span>

#include "base/status.h"
#include "kernels/host_matrix.h"

namespace tandem::kernels {

class SharedArena;

// out = in · weightsᵀ + bias, or out += that.
struct Projection {
  Matrix weights;               // [N, K]
  TensorView out;               // [tokens, N]
  const float* bias = nullptr;  // [N], or null
  bool add = false;
};

// SwiGLU: down(silu(gate(x)) ⊙ up(x)). The three matrices have one format.
struct Mlp {
  Matrix gate;  // [intermediate_size, hidden_size]
  Matrix up;    // [intermediate_size, hidden_size]
  Matrix down;  // [hidden_size, intermediate_size]
};

// GEMMs accumulate in FP32. Unless the weights are F32 or F16, they may round the activations to
// BF16, or to FP8 if the weights are FP8. A Quantization allows more.
class LinearOps {
 public:
  // Copies a matrix to the device, in the device's own layout. A device without
  // DeviceInfo::has_packed_formats ignores `quantization` and `shared`. Otherwise the matrix goes
  // into `shared` if that is not null.
  virtual absl::StatusOr<Matrix> Pack(const HostMatrix& matrix,
                                      Quantization quantization = Quantization::kNone,
                                      SharedArena* shared = nullptr) = 0;

  // The format that Pack gives to a matrix that is stored in `stored`.
  virtual WeightFormat PackedFormat(WeightFormat stored, Quantization quantization) const = 0;

  // Overwrites `target` with a matrix of the same shape and the same PackedFormat. The target must
  // not be shared, and no queued or running operation may use it. Another thread may call this
  // while the device works.
  virtual absl::Status Repack(const HostMatrix& matrix, const Matrix& target) = 0;

  // The number of bytes at `matrix.data`, padding included. They and the scale tensor are the whole
  // matrix, so they can be copied to any device with the same DeviceInfo::arithmetic.
  virtual size_t DataBytes(const Matrix& matrix) const = 0;

  // Runs several projections of one input, such as Q, K and V.
  //   in: [tokens, K]
  virtual void Linear(TensorView in, std::span<const Projection> projections) = 0;

  // out += mlp(in).
  //   in, out: [tokens, hidden_size]
  virtual void AddMlp(TensorView in, const Mlp& mlp, TensorView out) = 0;

 protected:
  ~LinearOps() = default;
};

}  // namespace tandem::kernels
