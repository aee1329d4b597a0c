// Seeded inputs for checking kernels. Equal calls give equal values on every device.
#pragma once

#include <random>
#include <vector>

#include "kernels/device.h"

namespace tandem::kernels::check {

class Inputs {
 public:
  Inputs(Device& device, uint32_t seed, Quantization quantization = Quantization::kNone)
      : device_(device), quantization_(quantization), random_(seed) {}

  // Values of about unit size.
  absl::StatusOr<TensorView> RandomTensor(int rows, int cols);
  // The matrix is scaled so that its outputs are about as large as its inputs.
  absl::StatusOr<Matrix> RandomMatrix(WeightFormat format, int rows, int cols);
  absl::StatusOr<Mlp> RandomMlp(WeightFormat format, int width, int hidden);
  // Keys and values of `dim` values.
  absl::StatusOr<MlaHeadWeights> RandomMlaHead(WeightFormat format, int dim);
  // Pages in which every value is NaN, so that reading an unwritten token spoils the result.
  absl::StatusOr<KvLayer> PoisonedKv(const KvFormat& format, int pages);

  // From 0 to `limit` - 1.
  int Below(int limit) { return static_cast<int>(random_() % limit); }

 private:
  struct HostWeights {
    std::vector<std::byte> bytes;
    std::vector<float> scales;
  };

  float Uniform(float limit);
  HostWeights RandomWeights(WeightFormat format, int rows, int cols);

  absl::StatusOr<Matrix> Pack(const HostMatrix& matrix) {
    return device_.linear().Pack(matrix, quantization_, nullptr);
  }

  Device& device_;
  Quantization quantization_;
  std::mt19937 random_;
};

// Waits for a contiguous tensor and returns a copy. An error stays with the device's stream.
template <typename T>
std::vector<T> ToHost(Device& device, TensorViewOf<T> tensor) {
  std::vector<T> values(static_cast<size_t>(tensor.rows) * tensor.cols);
  device.stream().Download(tensor.data, std::as_writable_bytes(std::span(values)));
  device.stream().Synchronize().IgnoreError();
  return values;
}

}  // namespace tandem::kernels::check
