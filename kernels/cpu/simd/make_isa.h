// Collects the inner loops of an instruction set `S`.
#pragma once

#include "kernels/cpu/simd/gemm.h"
#include "kernels/cpu/simd/integers.h"
#include "kernels/cpu/simd/row_loops.h"

namespace tandem::kernels::cpu {

template <typename S, WeightFormat kFormat>
double MultiplyAddPeak(int64_t rounds) {
  using P = Panel<S, kFormat>;
  constexpr int kChains = 2 * S::kTileRows;
  // Volatile, so that the compiler neither knows the chains to be equal nor drops them.
  volatile float hidden = 0;
  typename S::Floats sums[kChains];
#pragma GCC unroll 24
  for (int i = 0; i < kChains; ++i) sums[i] = S::Broadcast(hidden);
  const auto x = S::Broadcast(hidden + 0.75F);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i) sums[i] = P::MultiplyAdd(sums[i], x, sums[i]);
  }
#pragma GCC unroll 24
  for (int i = 0; i < kChains; ++i) hidden = sums[i][0];
  return static_cast<double>(rounds) * kChains * S::kLanes * 2 * P::kStepK / P::kPasses;
}

template <typename S, int... kFormat>
consteval Isa MakeIsa(const char* name, std::integer_sequence<int, kFormat...> /*forms*/) {
  using Loops = RowLoops<S>;
  return {
      .name = name,
      .bf16_rows = S::kBf16Dot,
      .gemm = {GemmKernel<S, static_cast<WeightFormat>(kFormat)>::Run...},
      .to_int16 = Integers<S>::ToInt16,
      .to_int8 = Integers<S>::ToInt8,
      .hadamard = Integers<S>::Hadamard,
      .narrow = Loops::Narrow,
      .widen = Loops::Widen,
      .widen_latent = Loops::WidenLatent,
      .rms_norm = Loops::RmsNorm,
      .store_sums = Loops::StoreSums,
      .store_sums_bf16 = Loops::StoreSumsBf16,
      .silu_mul = Loops::SiluMul,
      .mix = Loops::Mix,
      .softmax = Loops::Softmax,
      .key_panel = Loops::KeyPanel,
      .value_panels = Loops::ValuePanels,
      .multiply_add_peak = {MultiplyAddPeak<S, static_cast<WeightFormat>(kFormat)>...},
  };
}

template <typename S>
consteval Isa MakeIsa(const char* name) {
  return MakeIsa<S>(name, std::make_integer_sequence<int, kNumWeightFormats>{});
}

}  // namespace tandem::kernels::cpu
