// Measures this machine's roofline: its memory bandwidth and its peak arithmetic rate.
#pragma once

#include "base/status.h"
#include "kernels/cpu/isa.h"
#include "kernels/ops/linear.h"

namespace tandem::kernels::cpu {

// Bytes per second, with the best of several ways to walk a buffer of 1 GiB, or of half the free
// memory if that is less.
absl::StatusOr<double> ReadBandwidth(int threads);

// Operations per second, of the instructions that `isa` multiplies such weights with.
double MultiplyAddPeak(const Isa& isa, int threads, WeightFormat format = WeightFormat::kBf16,
                       Quantization quantization = Quantization::kAllowInt16);

}  // namespace tandem::kernels::cpu
