// Each function runs one operation on seeded input and returns its output, for comparing devices.
#pragma once

#include <span>
#include <vector>

#include "kernels/device.h"

namespace tandem::kernels::check {

struct Shape {
  // The format in which the weights are stored.
  WeightFormat format = WeightFormat::kBf16;
  int tokens = 1;
  // The most tokens in one call. The output must not depend on it.
  int chunk = 1 << 16;
  // K of a GEMM, or hidden_size.
  int size_k = 1;
  // N of a GEMM, or the intermediate size of an MLP.
  int size_n = 1;

  // Attention takes two sequences, of `tokens` and of a third as many.
  KvDtype kv_dtype = KvDtype::kBf16;
  int heads = 1;
  int kv_heads = 1;
  // For MLA, this is both v_dim and qk_nope_dim.
  int head_dim = 64;
  int prompt_length = 0;

  uint32_t seed = 1;
  Quantization quantization = Quantization::kNone;
};

using Output = absl::StatusOr<std::vector<float>>;
using Case = Output (*)(Device& device, const Shape& shape);

Output RunEmbed(Device& device, const Shape& shape);
Output RunRmsNorm(Device& device, const Shape& shape);
Output RunLinear(Device& device, const Shape& shape);
Output RunMlp(Device& device, const Shape& shape);
// Routing, sorting, the experts and their weighted sum.
Output RunMoe(Device& device, const Shape& shape);
Output RunAttention(Device& device, const Shape& shape);
Output RunMla(Device& device, const Shape& shape);

// The largest difference, over the root mean square of `expected`. Infinite if there is a NaN.
double RelativeError(std::span<const float> actual, std::span<const float> expected);

// BF16 keeps 8 bits, so one rounding moves a value by up to 0.4% of itself, and the largest values
// are several times the mean.
inline constexpr double kExactTolerance = 1e-5;
inline constexpr double kGemmTolerance = 0.012;
inline constexpr double kChainTolerance = 0.08;
// Quantizing both sides moves a GEMM's result by about 0.01% of its mean size in 16 bits, and by 1%
// in 8 bits.
inline constexpr double kInt16Tolerance = 0.001;
inline constexpr double kInt8Tolerance = 0.05;
// FP8 keeps 4 bits, which moves a GEMM's result by about 2.5% of its mean size.
inline constexpr double kFp8InputTolerance = 0.2;

}  // namespace tandem::kernels::check
