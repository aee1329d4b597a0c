// Quantizes a block of floats to the integer formats of packed_layout.h. A NaN or an infinity makes
// the scale non-finite, so it shows in the result.
#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace tandem::kernels::cpu {

template <typename S>
struct Integers {
  using V = Vectors<S>;
  using Floats = typename S::Floats;
  using Ints = typename S::Ints;
  using Shorts = typename S::Shorts;
  using Bytes = typename S::Bytes;
  static constexpr int kLanes = S::kLanes;

  static void Hadamard(float* values) {
    Floats group[kGroupVectors];
    std::memcpy(group, values, sizeof(group));
    Transform(group);
    std::memcpy(values, group, sizeof(group));
  }

  static void ToInt16(const float* in, int count, Side side, IntegerBlock<int16_t>& out) {
    Floats values[kBlockVectors];
    Read(in, count, values);
    Floats squares[2] = {};
    Floats tops{};
#pragma GCC unroll 16
    for (int i = 0; i < kBlockVectors; ++i) {
      squares[i % 2] = S::Fma(values[i], values[i], squares[i % 2]);
      if (side == Side::kWeights) tops = V::Max(tops, Abs(values[i]));
    }
    // Rounding adds less than 6 to a block's L2 norm.
    const float length = __builtin_sqrtf(V::Sum(squares[0] + squares[1]) + kTiny * kTiny);
    out.scale = length * (1.0F / 32760);
    out.start = 0;
    if (side == Side::kWeights) {
      // With a power of two, all but the smallest BF16 values are whole numbers already.
      const float top = V::Largest(tops);
      const float least = top > length / 2 ? top * (1.0F / 32760) : out.scale / 2;
      const uint32_t bits = __builtin_bit_cast(uint32_t, least);
      out.scale = __builtin_bit_cast(float, (bits + 0x7FFFFFU) & 0x7F800000U) + 0 * length;
    }
    const float inverse = 1 / out.scale;
#pragma GCC unroll 8
    for (ptrdiff_t i = 0; i < kBlockVectors; i += 2) {
      V::Store(out.values + i * kLanes,
               LowHalves(Round(values[i], inverse), Round(values[i + 1], inverse)));
    }
  }

  static void ToInt8(const float* in, int count, Side side, IntegerBlock<int8_t>& out) {
    if (count > kHadamardSize) return GroupsToInt8<kBlockVectors>(in, count, side, out);
    GroupsToInt8<kGroupVectors>(in, count, side, out);
  }

 private:
  using Lanes = typename V::Lanes;
  static constexpr int kBlockVectors = kBlockK / kLanes;
  static constexpr int kGroupVectors = kHadamardSize / kLanes;
  // Keeps scales, and the product of two, clear of zero and of subnormal numbers.
  static constexpr float kTiny = 1e-13F;

  template <int kVectors>
  static void GroupsToInt8(const float* in, int count, Side side, IntegerBlock<int8_t>& out) {
    Floats values[kVectors];
    Read(in, count, values);
    Floats tops[2] = {};
#pragma GCC unroll 2
    for (int first = 0; first < kVectors; first += kGroupVectors) {
      Transform(values + first);
#pragma GCC unroll 8
      for (int i = 0; i < kGroupVectors; ++i) {
        const Floats x = values[first + i];
        Floats top = Abs(x);
        // AVX2 adds two neighbouring products in 16 bits, which hold 255 times 128.
        if (side == Side::kRows) top = V::Max(top, Abs(x + V::template Swap<1>(x, Lanes{})));
        tops[i % 2] = V::Max(tops[i % 2], top);
      }
    }
    // Each value of a group is made from all of its inputs, so one of them shows any NaN.
    const float spoilt = 0 * (values[0][0] + values[kVectors - 1][0]);
    const float scale = (V::Largest(V::Max(tops[0], tops[1])) + kTiny + spoilt) * (1.0F / 127);
    const float inverse = 1 / scale;
    Ints sums{};
#pragma GCC unroll 4
    for (ptrdiff_t first = 0; first < kVectors; first += 4) {
      Ints whole[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) sums += whole[i] = Round(values[first + i], inverse);
      const Bytes bytes = Evens(std::bit_cast<Bytes>(LowHalves(whole[0], whole[1])),
                                std::bit_cast<Bytes>(LowHalves(whole[2], whole[3])),
                                std::make_integer_sequence<int, 4 * kLanes>{});
      V::Store(out.values + first * kLanes, side == Side::kRows ? bytes : bytes ^ 128);
    }
    // Transforming both sides multiplies their dot product by kHadamardSize.
    out.scale = side == Side::kRows ? scale : scale / kHadamardSize;
    out.start = static_cast<int32_t>(-128 * V::Sum(__builtin_convertvector(sums, Floats)));
  }

  template <int kVectors>
  [[gnu::always_inline]] static void Read(const float* in, int count, Floats (&values)[kVectors]) {
    float padded[kVectors * kLanes];
    if (count < kVectors * kLanes) {
      std::memset(padded, 0, sizeof(padded));
      in = static_cast<const float*>(std::memcpy(padded, in, sizeof(float) * count));
    }
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < kVectors; ++i) values[i] = V::Load(in + i * kLanes);
  }

  static Floats Abs(Floats x) { return std::bit_cast<Floats>(std::bit_cast<Ints>(x) & 0x7FFFFFFF); }

  static Ints Round(Floats x, float factor) {
    using Words = typename S::Words;
    const Floats rounder = S::Broadcast(0x1.8p23F);
    const Floats shifted = S::Fma(x, S::Broadcast(factor), rounder);
    return std::bit_cast<Ints>(std::bit_cast<Words>(shifted) - std::bit_cast<Words>(rounder));
  }

  template <typename T, int... kI>
  static T Evens(T a, T b, std::integer_sequence<int, kI...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (2 * kI)...);
  }

  static Shorts LowHalves(Ints a, Ints b) {
    return Evens(std::bit_cast<Shorts>(a), std::bit_cast<Shorts>(b),
                 std::make_integer_sequence<int, 2 * kLanes>{});
  }

  // Replaces values that are kDistance apart with their sum and difference, and so on upwards.
  template <int kDistance = 1>
  [[gnu::always_inline]] static void Transform(Floats* group) {
    if constexpr (kDistance < kLanes) {
      const Floats signs = (V::Iota(Lanes{}) & kDistance) == 0 ? S::Broadcast(1) : S::Broadcast(-1);
#pragma GCC unroll 8
      for (int i = 0; i < kGroupVectors; ++i) {
        group[i] = S::Fma(group[i], signs, V::template Swap<kDistance>(group[i], Lanes{}));
      }
    } else {
      constexpr int kApart = kDistance / kLanes;
#pragma GCC unroll 8
      for (int i = 0; i < kGroupVectors; ++i) {
        if ((i & kApart) != 0) continue;
        const Floats first = group[i];
        group[i] = first + group[i + kApart];
        group[i + kApart] = first - group[i + kApart];
      }
    }
    if constexpr (2 * kDistance < kHadamardSize) Transform<2 * kDistance>(group);
  }
};

}  // namespace tandem::kernels::cpu
