#include "kernels/numbers.h"

#include <gtest/gtest.h>

#include "kernels/kv_format.h"

namespace tandem::kernels {
namespace {

float RoundToBf16(float value) { return Bf16ToFloat(FloatToBf16(value)); }

// Table 1 of Micikevicius et al., "FP8 Formats for Deep Learning".
TEST(Numbers, Fp8HasThePublishedLimits) {
  EXPECT_EQ(Fp8ToFloat(0x7E), 448);
  EXPECT_EQ(Fp8ToFloat(0x08), 0x1p-6F);
  EXPECT_EQ(Fp8ToFloat(0x07), 0.875F * 0x1p-6F);
  EXPECT_EQ(Fp8ToFloat(0x81), -0x1p-9F);
  EXPECT_TRUE(std::isnan(Fp8ToFloat(0x7F)));
}

TEST(Numbers, Fp8RoundsToNearestEvenAndSaturates) {
  for (uint8_t code = 0; code < 0x7E; ++code) {
    const float middle = (Fp8ToFloat(code) + Fp8ToFloat(code + 1)) / 2;
    EXPECT_EQ(FloatToFp8(std::nextafter(middle, 0.0F)), code);
    EXPECT_EQ(FloatToFp8(middle), code + code % 2);
    EXPECT_EQ(FloatToFp8(-std::nextafter(middle, 500.0F)), 0x80 + code + 1);
  }
  EXPECT_EQ(FloatToFp8(1e9F), 0x7E);
}

TEST(Numbers, Bf16RoundsTiesToEven) {
  EXPECT_EQ(RoundToBf16(257), 256);
  EXPECT_EQ(RoundToBf16(259), 260);
  EXPECT_TRUE(std::isnan(RoundToBf16(std::bit_cast<float>(0x7F800001U))));
}

TEST(KvFormat, MlaRowsHaveFlashMlasSizes) {
  EXPECT_EQ(KvFormat::Mla(KvDtype::kFp8).page_bytes(), 64 * 656);
  EXPECT_EQ(KvFormat::Mla(KvDtype::kBf16).page_bytes(), 64 * 1152);
}

}  // namespace
}  // namespace tandem::kernels
