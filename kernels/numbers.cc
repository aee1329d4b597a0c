#include "kernels/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tandem::kernels {
float F16ToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t rest = (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00U) == 0x7C00U) return std::bit_cast<float>(sign | 0x7F800000U | rest);
  // The product moves the exponent's bias from 15 to 127, for subnormal numbers too.
  return std::bit_cast<float>(sign | rest) * 0x1p112F;
}

float Fp8ToFloat(uint8_t bits) {
  if ((bits & 0x7FU) == 0x7FU) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = (bits >> 3) & 15;
  const int mantissa = bits & 7;
  const int steps = exponent == 0 ? mantissa : (8 + mantissa) << (exponent - 1);
  return static_cast<float>(steps) * ((bits & 0x80U) != 0 ? -0x1p-9F : 0x1p-9F);
}

uint8_t FloatToFp8(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80U;
  if (std::isnan(value)) return static_cast<uint8_t>(sign | 0x7FU);
  const float size = std::min(std::abs(value), kFp8Max);
  if (size < 0x1p-6F) {
    // The last bit of 2^14 is worth 2^-9, the step between subnormal numbers.
    return static_cast<uint8_t>(sign | (std::bit_cast<uint32_t>(size + 0x1p14F) & 15U));
  }
  const auto bits = std::bit_cast<uint32_t>(size);
  const uint32_t rounded = (bits + 0x7FFFFU + (bits >> 20 & 1U)) >> 20;
  return static_cast<uint8_t>(sign | (rounded - ((127U - 7U) << 3)));
}

}  // namespace tandem::kernels
