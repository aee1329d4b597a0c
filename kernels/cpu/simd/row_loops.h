// The inner loops other than the GEMM. isa.h says what each one does.
#pragma once

#include <numbers>

#include "kernels/cpu/simd/vectors.h"

namespace tandem::kernels::cpu {

template <typename S>
struct RowLoops {
  using V = Vectors<S>;
  using Floats = typename S::Floats;
  using Halves = typename S::Halves;
  static constexpr int kLanes = S::kLanes;

  static void Narrow(const float* in, int count, uint16_t* out) {
    V::ForVectors(count, [=](auto load, auto store) {
      Floats x;
      load(x, in);
      store(out, V::Narrow(x));
    });
  }

  static void Widen(const uint16_t* in, int count, float* out) {
    V::ForVectors(count, [=](auto load, auto store) {
      Halves x;
      load(x, in);
      store(out, V::FromBf16(x));
    });
  }

  static void WidenLatent(const Fp8MlaRow& in, uint16_t* out) {
    for (int i = 0; i < kKvLoraRank; i += 2 * kLanes) {
      const float scale = in.scales[i / kFp8BlockSize] * V::kFp8Factor;
      Floats values[2];
      V::FromFp8(S::ExtendBytes(V::template Load<Halves>(in.latent + i)) << 7, values);
      V::Store(out + i, V::Narrow(values[0] * scale));
      V::Store(out + i + kLanes, V::Narrow(values[1] * scale));
    }
    std::memcpy(out + kKvLoraRank, in.rope, sizeof(in.rope));
  }

  static void RmsNorm(const float* in, const float* weight, float epsilon, int count, float* out) {
    Floats squares{};
    V::ForVectors(count, [&](auto load, auto /*store*/) {
      Floats x;
      load(x, in);
      squares = S::Fma(x, x, squares);
    });
    const float factor = 1 / __builtin_sqrtf(V::Sum(squares) / static_cast<float>(count) + epsilon);
    V::ForVectors(count, [=](auto load, auto store) {
      Floats x;
      Floats w;
      load(x, in);
      load(w, weight);
      store(out, x * factor * w);
    });
  }

  static void StoreSums(const float* sums, int rows, bool add, float* out, ptrdiff_t stride) {
    for (; rows > 0; --rows, sums += kPanelWidth, out += stride) {
      // The next panel's place.
      __builtin_prefetch(out + kPanelWidth);
      __builtin_prefetch(out + kPanelWidth + 16);
#pragma GCC unroll 4
      for (int i = 0; i < kPanelWidth; i += kLanes) {
        V::Store(out + i, add ? V::Load(out + i) + V::Load(sums + i) : V::Load(sums + i));
      }
    }
  }

  static void StoreSumsBf16(const float* sums, int rows, uint16_t* out, ptrdiff_t stride) {
    for (; rows > 0; --rows, sums += kPanelWidth, out += stride) {
#pragma GCC unroll 4
      for (int i = 0; i < kPanelWidth; i += kLanes) V::Store(out + i, V::Narrow(V::Load(sums + i)));
    }
  }

  static void SiluMul(const float* gate, int count, float* values) {
    for (int i = 0; i < count; i += kLanes) {
      const Floats x = V::Load(gate + i);
      V::Store(values + i, x / (V::Exp(-x) + 1) * V::Load(values + i));
    }
  }

  static void Mix(float y_factor, float x_factor, const float* x, int count, float* y) {
    for (int i = 0; i < count; i += kLanes) {
      V::Store(y + i, S::Fma(V::Load(x + i), S::Broadcast(x_factor), V::Load(y + i) * y_factor));
    }
  }

  static SoftmaxTotals Softmax(float scale, int visible, float* scores) {
    const Floats hidden = S::Broadcast(-__builtin_inff());
    for (int i = visible / kLanes * kLanes; i < (visible + 63) / 64 * 64; i += kLanes) {
      V::Store(scores + i,
               V::Iota(typename V::Lanes{}) < visible - i ? V::Load(scores + i) : hidden);
    }
    // Several vectors go side by side, since each step waits for the one before.
    constexpr int kAbreast = 4;
    const float* const end = scores + (visible + 63) / 64 * 64;
    Floats tops[kAbreast] = {hidden, hidden, hidden, hidden};
    for (const float* at = scores; at != end; at += ptrdiff_t{kAbreast} * kLanes) {
#pragma GCC unroll 4
      for (ptrdiff_t i = 0; i < kAbreast; ++i) tops[i] = V::Max(tops[i], V::Load(at + i * kLanes));
    }
    const float factor = scale * std::numbers::log2e_v<float>;
    const float largest =
        factor * V::Largest(V::Max(V::Max(tops[0], tops[1]), V::Max(tops[2], tops[3])));

    Floats sums{};
    for (float* at = scores; at != end; at += ptrdiff_t{kAbreast} * kLanes) {
      Floats x[kAbreast];
#pragma GCC unroll 4
      for (ptrdiff_t i = 0; i < kAbreast; ++i) {
        x[i] = S::Fma(V::Load(at + i * kLanes), S::Broadcast(factor), S::Broadcast(-largest));
      }
      PowersOfTwo(x);
#pragma GCC unroll 4
      for (ptrdiff_t i = 0; i < kAbreast; ++i) V::Store(at + i * kLanes, x[i]);
      sums += (x[0] + x[1]) + (x[2] + x[3]);
    }
    return {largest, V::Sum(sums)};
  }

  // A pair of BF16 values is one word, so this transposes squares of words.
  static void KeyPanel(const uint16_t* rows, ptrdiff_t stride, int key_dim, uint16_t* panel) {
    for (int dim = 0; dim < key_dim; dim += 2 * kLanes) {
      for (int first = 0; first < kPanelWidth; first += kLanes) {
        Floats square[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = V::Load(rows + (first + i) * stride + dim);
        Transpose(square);
        uint16_t* out = panel + static_cast<ptrdiff_t>(dim / 2 * kPanelWidth + first) * 2;
#pragma GCC unroll 16
        for (ptrdiff_t i = 0; i < kLanes; ++i) {
          if (dim + 2 * i < key_dim) V::Store(out + i * 2 * kPanelWidth, square[i]);
        }
      }
    }
  }

  static void ValuePanels(const uint16_t* rows, ptrdiff_t stride, int value_dim, uint16_t* first) {
    for (ptrdiff_t dim = 0; dim < value_dim; dim += kPanelWidth) {
      uint16_t* out = first + dim * kPageTokens;
      for (int token = 0; token < kPanelWidth; token += 2) {
#pragma GCC unroll 4
        for (int i = 0; i < kPanelWidth; i += kLanes, out += ptrdiff_t{2} * kLanes) {
          const uint16_t* in = rows + token * stride + dim + i;
          V::Store(out, S::Extend(V::template Load<Halves>(in)) |
                            S::Extend(V::template Load<Halves>(in + stride)) << 16);
        }
      }
    }
  }

 private:
  // Within 4 parts in a million, for x up to 0. Below kMinPower it gives 0.
  template <int kCount>
  [[gnu::always_inline]] static void PowersOfTwo(Floats (&x)[kCount]) {
    constexpr float kSeries[] = {0.0095828558F, 0.055906468F, 0.24024099F, 0.69312419F, 1};
    // Adding this leaves the nearest whole number, with an exponent's bias, in the lowest bits.
    constexpr float kRounder = 0x1.8p23F + 127;
    Floats rest[kCount];
    Floats series[kCount];
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      rest[i] = x[i] - ((x[i] + kRounder) - kRounder);
      series[i] = S::Broadcast(kSeries[0]);
    }
#pragma GCC unroll 4
    for (int term = 1; term < 5; ++term) {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        series[i] = S::Fma(series[i], rest[i], S::Broadcast(kSeries[term]));
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      const auto power = std::bit_cast<typename S::Words>(x[i] + kRounder) << 23;
      x[i] = x[i] < kMinPower ? Floats{} : series[i] * std::bit_cast<Floats>(power);
    }
  }

  // Each round interleaves the first half of the rows with the second.
  [[gnu::always_inline]] static void Transpose(Floats (&square)[kLanes]) {
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
      Floats zipped[kLanes];
#pragma GCC unroll 8
      for (ptrdiff_t i = 0; i < kLanes / 2; ++i) {
        const Floats a = square[i];
        const Floats b = square[i + kLanes / 2];
        zipped[2 * i] = V::template Zip<0>(a, b, typename V::Lanes{});
        zipped[2 * i + 1] = V::template Zip<kLanes / 2>(a, b, typename V::Lanes{});
      }
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = zipped[i];
    }
  }
};

}  // namespace tandem::kernels::cpu
