// Small things that many kernels use.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include TANDEM_INSTRUCTIONS
#include "kernels/weight_format.h"

namespace tandem::kernels::cuda {

inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

template <int kCount>
struct alignas(4 * kCount) WordsOf {
  uint32_t word[kCount];
};
using TwoWords = WordsOf<2>;
using FourWords = WordsOf<4>;

struct alignas(8) TwoFloats {
  float first;
  float second;
};

template <typename To, typename From>
TANDEM_DEVICE To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

TANDEM_DEVICE int Lane() { return Thread() % 32; }
TANDEM_DEVICE int Warp() { return Thread() / 32; }
TANDEM_DEVICE int Min(int a, int b) { return a < b ? a : b; }

TANDEM_DEVICE float FromBf16(uint32_t bits) { return BitCast<float>(bits << 16); }
TANDEM_DEVICE uint16_t ToBf16(float value) { return static_cast<uint16_t>(PackBf16(value, 0)); }

// Widens the low or the high two bytes of `codes`, exactly. NaN becomes a number.
TANDEM_DEVICE uint32_t Fp8PairToBf16(uint32_t codes, bool high = false) {
  const uint32_t spread = PickBytes(codes, high ? 0x3424 : 0x1404);
  // The shift leaves the exponent with FP8's bias, which is 120 less than BF16's.
  constexpr uint32_t kTwoToThe120 = 0x7B807B80;
  return MultiplyBf16((spread & 0x80008000U) | (spread >> 4 & 0x07F007F0U), kTwoToThe120);
}

TANDEM_DEVICE float Read(const Values& values, ptrdiff_t index) {
  return values.bf16 ? FromBf16(static_cast<const uint16_t*>(values.data)[index])
                     : static_cast<const float*>(values.data)[index];
}

TANDEM_DEVICE void Write(const Values& values, ptrdiff_t index, float value) {
  if (values.bf16) {
    static_cast<uint16_t*>(values.data)[index] = ToBf16(value);
  } else {
    static_cast<float*>(values.data)[index] = value;
  }
}

// An index and what it is ranked by.
template <typename Score>
struct Ranked {
  Score score;
  int index;
};

struct Sum {
  template <typename T>
  TANDEM_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  TANDEM_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  // Of equals, the first.
  template <typename Score>
  TANDEM_DEVICE Ranked<Score> operator()(Ranked<Score> a, Ranked<Score> b) const {
    return b.score > a.score || (b.score == a.score && b.index < a.index) ? b : a;
  }
};

// Gives each of `kLanes` neighbouring lanes the same result. The whole warp must call it.
template <int kLanes, typename T, typename Operation>
TANDEM_DEVICE T ReduceLanes(T value, Operation operation) {
  TANDEM_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    auto words = BitCast<WordsOf<sizeof(T) / 4>>(value);
    TANDEM_UNROLL
    for (uint32_t& word : words.word) word = ShuffleWord(word, mask);
    value = operation(value, BitCast<T>(words));
  }
  return value;
}

// Gives each thread the same result. Uses the first kReductionSharedBytes of shared memory.
template <typename T, typename Operation>
TANDEM_DEVICE T ReduceBlock(T value, Operation operation) {
  constexpr int kSize = sizeof(T);
  value = ReduceLanes<32>(value, operation);
  if (Lane() == 0) StoreShared(Warp() * kSize, value);
  SyncBlock();
  value = LoadShared<T>(0);
  for (int warp = 1; warp < Threads() / 32; ++warp) {
    value = operation(value, LoadShared<T>(warp * kSize));
  }
  SyncBlock();
  return value;
}

}  // namespace tandem::kernels::cuda
