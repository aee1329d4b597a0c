// The AVX-512 instructions that the inner loops need beyond the compiler's vector operators. The
// including file declares the intrinsics. `Tag` is a type from its anonymous namespace, which keeps
// all code that is made from these out of other files' reach.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace tandem::kernels::cpu {

template <typename Tag>
struct Avx512 {
  static constexpr int kLanes = 16;
  static constexpr int kTileRows = 12;
  static constexpr int kInt8TileRows = 12;
  static constexpr bool kBf16Dot = false;

  using Floats = float __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));
  using Shorts = int16_t __attribute__((vector_size(64)));
  using Bytes = uint8_t __attribute__((vector_size(64)));
  // As many lanes as Floats.
  using Halves = uint16_t __attribute__((vector_size(32)));

  static Floats Fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Floats Broadcast(float value) { return _mm512_set1_ps(value); }
  static Floats FromF16(Halves halves) { return _mm512_cvtph_ps(std::bit_cast<__m256i>(halves)); }
  static Words Extend(Halves halves) {
    return std::bit_cast<Words>(_mm512_cvtepu16_epi32(std::bit_cast<__m256i>(halves)));
  }
  static Shorts ExtendBytes(Halves bytes) {
    return std::bit_cast<Shorts>(_mm512_cvtepi8_epi16(std::bit_cast<__m256i>(bytes)));
  }

  // Each lane of `a` and `b` holds two integers, whose products are added to the integer in `c`.
  static Floats Dot16(Floats a, Floats b, Floats c) {
    const auto products = std::bit_cast<Words>(_mm512_madd_epi16(Bits(a), Bits(b)));
    return std::bit_cast<Floats>(std::bit_cast<Words>(c) + products);
  }
  // The same for four. Those of `b` have no sign, and each two products must add up within 16 bits.
  static Floats Dot8(Floats a, Floats b, Floats c) {
    return Dot16(std::bit_cast<Floats>(_mm512_maddubs_epi16(Bits(b), Bits(a))),
                 std::bit_cast<Floats>(_mm512_set1_epi16(1)), c);
  }

  static __m512i Bits(Floats v) { return std::bit_cast<__m512i>(v); }
};

// VNNI has one instruction for each integer dot product. With their intrinsics, GCC 12 copies and
// spills every accumulator in every step.
template <typename Tag>
struct Avx512Vnni : Avx512<Tag> {
  using typename Avx512<Tag>::Floats;

  static Floats Dot16(Floats a, Floats b, Floats c) {
    asm("vpdpwssd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
  }
  static Floats Dot8(Floats a, Floats b, Floats c) {
    asm("vpdpbusd %1, %2, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
  }
};

// The low and the high byte, in BF16, of each FP8 value without its sign.
consteval std::array<uint8_t, 128> Fp8ToBf16Bytes(int shift) {
  std::array<uint8_t, 128> table{};
  for (int code = 0; code < 128; ++code) {
    const int steps = code < 8 ? code : (8 + code % 8) << (code / 8 - 1);
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(steps) * 0x1p-9F);
    table[code] = static_cast<uint8_t>(bits >> (16 + shift));
  }
  return table;
}

// Adds the BF16 dot product and VBMI's byte look-up.
template <typename Tag, typename Vnni = Avx512Vnni<Tag>>
struct Avx512Bf16 : Vnni {
  using typename Avx512<Tag>::Floats;
  using typename Avx512<Tag>::Halves;

  static constexpr bool kBf16Dot = true;

  // Each lane of `a` and `b` holds two BF16 values.
  static Floats Dot(Floats a, Floats b, Floats c) {
    return _mm512_dpbf16_ps(c, std::bit_cast<__m512bh>(a), std::bit_cast<__m512bh>(b));
  }

  static Halves ToBf16(Floats values) { return std::bit_cast<Halves>(_mm512_cvtneps_pbh(values)); }

  // Widens 64 FP8 values to two vectors of BF16, exactly.
  static void Fp8ToBf16(const void* in, Floats* out) {
    struct Table {
      __m512i halves[2];
    };
    static constexpr auto kLowBytes = Fp8ToBf16Bytes(0);
    static constexpr auto kHighBytes = Fp8ToBf16Bytes(8);
    const auto low_table = std::bit_cast<Table>(kLowBytes);
    const auto high_table = std::bit_cast<Table>(kHighBytes);
    // Unpacking works within 128 bits, so each half's eighths are dealt out first.
    const __m512i codes =
        _mm512_permutexvar_epi64(_mm512_set_epi64(7, 3, 6, 2, 5, 1, 4, 0), _mm512_loadu_si512(in));
    const __m512i low = _mm512_permutex2var_epi8(low_table.halves[0], codes, low_table.halves[1]);
    const __m512i size =
        _mm512_permutex2var_epi8(high_table.halves[0], codes, high_table.halves[1]);
    constexpr int kFirstOrSecondAndThird = 0xF8;
    const __m512i high =
        _mm512_ternarylogic_epi32(size, codes, _mm512_set1_epi8(-128), kFirstOrSecondAndThird);
    out[0] = std::bit_cast<Floats>(_mm512_unpacklo_epi8(low, high));
    out[1] = std::bit_cast<Floats>(_mm512_unpackhi_epi8(low, high));
  }
};

}  // namespace tandem::kernels::cpu
