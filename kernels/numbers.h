// Conversions of single values. Narrowing rounds to nearest, and ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/weight_format.h"

namespace tandem::kernels {

inline float Bf16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
float F16ToFloat(uint16_t bits);
float Fp8ToFloat(uint8_t bits);

inline uint16_t FloatToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7FFFU + (bits >> 16 & 1U);
  return static_cast<uint16_t>((std::isnan(value) ? bits | 0x400000U : rounded) >> 16);
}

// Saturates at kFp8Max.
uint8_t FloatToFp8(float value);

}  // namespace tandem::kernels
