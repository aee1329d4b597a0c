// How a panel of each format is loaded into vectors, and multiplied. Integer vectors are passed as
// the bits of float vectors.
#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace tandem::kernels::cpu {

template <typename S, WeightFormat kFormat>
struct Panel {
  using V = Vectors<S>;
  using Floats = typename S::Floats;

  static constexpr bool kInteger = IsInteger(kFormat);
  static constexpr bool kDot =
      S::kBf16Dot && (kFormat == WeightFormat::kBf16 || kFormat == WeightFormat::kFp8);
  // The format of the activations. Weights in this format need no conversion, and give the same
  // vectors.
  static constexpr WeightFormat kPlainFormat =
      kInteger ? kFormat : (kDot ? WeightFormat::kBf16 : WeightFormat::kF32);
  // A step advances K by this much. It takes one pass for each 32 bits of a row of activations.
  static constexpr int kStepK = kFormat == WeightFormat::kInt8 ? 4 : 2;
  static constexpr int kPasses = kStepK * ValueBytes(kPlainFormat) / 4;
  static constexpr int kStepBytes = kStepK * kPanelWidth * ValueBytes(kFormat);
  static constexpr int kTileRows = kFormat == WeightFormat::kInt8 ? S::kInt8TileRows : S::kTileRows;
  // What the vectors are to be multiplied by.
  static constexpr float kFactor = kFormat == WeightFormat::kFp8 && !kDot ? V::kFp8Factor : 1;

  // Sets two vectors, for the outputs from `first` on.
  [[gnu::always_inline]] static void Read(const std::byte* step, int pass, size_t first,
                                          Floats* out) {
    if constexpr (kFormat == WeightFormat::kFp8 && kDot) {
      S::Fp8ToBf16(step, out);
    } else if constexpr (kFormat == WeightFormat::kFp8) {
      const auto codes = V::template Load<typename S::Shorts>(step + first * 2);
      V::FromFp8((pass == 0 ? codes << 8 : codes) >> 1, out);
    } else {
      out[0] = ReadOne(step, pass, first);
      out[1] = ReadOne(step, pass, first + S::kLanes);
    }
  }

  [[gnu::always_inline]] static Floats MultiplyAdd(Floats row, Floats weights, Floats sums) {
    if constexpr (kFormat == WeightFormat::kInt8) {
      return S::Dot8(row, weights, sums);
    } else if constexpr (kFormat == WeightFormat::kInt16) {
      return S::Dot16(row, weights, sums);
    } else if constexpr (kDot) {
      return S::Dot(row, weights, sums);
    } else {
      return S::Fma(row, weights, sums);
    }
  }

 private:
  [[gnu::always_inline]] static Floats ReadOne(const std::byte* step, size_t pass, size_t first) {
    if constexpr (kFormat == WeightFormat::kF16) {
      return S::FromF16(
          V::template Load<typename S::Halves>(step + (pass * kPanelWidth + first) * 2));
    } else if constexpr (kFormat == kPlainFormat) {
      return V::Load(step + (pass * kPanelWidth + first) * 4);
    } else {
      const auto words = V::template Load<typename S::Words>(step + first * 4);
      return std::bit_cast<Floats>(pass == 0 ? words << 16 : words & 0xFFFF0000U);
    }
  }
};

}  // namespace tandem::kernels::cpu
