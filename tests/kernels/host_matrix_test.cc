// The helpers that follow the table of weight formats, against values worked out by hand.
#include "kernels/host_matrix.h"

#include <gtest/gtest.h>

#include <span>

namespace tandem::kernels {
namespace {

// An FP8 matrix of [260, 130], so with [3, 2] scales. In E4M3, 0x38 is 1 and 0x40 is 2.
class Fp8Matrix : public testing::Test {
 protected:
  Fp8Matrix() { codes[257 * 130 + 129] = std::byte{0x40}; }

  std::vector<std::byte> codes{size_t{260} * 130, std::byte{0x38}};
  const float scales[6] = {1, 2, 3, 4, 5, 6};
  const HostMatrix matrix{WeightFormat::kFp8, 260, 130, codes.data(), scales};
};

TEST_F(Fp8Matrix, HasAScaleForEachBlock) {
  EXPECT_EQ(matrix.scale_rows(), 3);
  EXPECT_EQ(matrix.scale_cols(), 2);
  EXPECT_EQ(matrix.scale_bytes(), 24);
  EXPECT_EQ(matrix.At(127, 127), 1);
  EXPECT_EQ(matrix.At(127, 128), 2);
  EXPECT_EQ(matrix.At(128, 0), 3);
  EXPECT_EQ(matrix.At(257, 129), 12);
}

TEST_F(Fp8Matrix, IsSlicedOnlyBetweenBlocks) {
  EXPECT_FALSE(matrix.CanSliceAt(64));
  ASSERT_TRUE(matrix.CanSliceAt(128));
  const HostMatrix slice = matrix.SliceRows(128, 132);
  EXPECT_EQ(slice.At(0, 0), 3);
  EXPECT_EQ(slice.At(129, 129), 12);
}

TEST_F(Fp8Matrix, KeepsItsWeightsWhenTransposedOrConverted) {
  const OwnedMatrix transposed = Transpose(matrix);
  const OwnedMatrix f32 = Convert(matrix, WeightFormat::kF32);
  const OwnedMatrix bf16 = Convert(matrix, WeightFormat::kBf16);
  ASSERT_EQ(transposed.rows, 130);
  for (int row = 0; row < 260; ++row) {
    for (int col = 0; col < 130; ++col) {
      const float expected = scales[row / 128 * 2 + col / 128] * (row == 257 && col == 129 ? 2 : 1);
      ASSERT_EQ(transposed.view().At(col, row), expected);
      ASSERT_EQ(f32.view().At(row, col), expected);
      ASSERT_EQ(bf16.view().At(row, col), expected);
    }
  }
}

TEST(HostMatrix, WithoutScalesIsSlicedAtAnyRow) {
  // 1, 2, -2 and 0.5 in IEEE half precision, and then two zeros.
  const uint16_t halves[] = {0x3C00, 0x4000, 0xC000, 0x3800, 0, 0};
  const HostMatrix matrix{WeightFormat::kF16, 3, 2, std::as_bytes(std::span(halves)).data()};
  EXPECT_EQ(matrix.scale_count(), 0);
  ASSERT_TRUE(matrix.CanSliceAt(1));
  EXPECT_EQ(matrix.SliceRows(1, 2).At(0, 1), 0.5);
  EXPECT_EQ(Transpose(matrix).view().At(0, 1), -2);
}

TEST(HostMatrix, ReportsItsSizeUnderAQuantization) {
  const HostMatrix matrix{WeightFormat::kBf16, 10, 256};
  EXPECT_EQ(PackedBytes(matrix, Quantization::kNone), 5120);
  EXPECT_EQ(PackedBytes(matrix, Quantization::kAllowInt16), 5120);
  EXPECT_EQ(PackedBytes(matrix, Quantization::kInt8), 2560 + 10 * 2 * 4);
}

TEST(WeightFormats, AreFoundByTheirSafetensorsDtype) {
  EXPECT_EQ(FormatOfSafetensorsDtype("F32"), WeightFormat::kF32);
  EXPECT_EQ(FormatOfSafetensorsDtype("F16"), WeightFormat::kF16);
  EXPECT_EQ(FormatOfSafetensorsDtype("BF16"), WeightFormat::kBf16);
  EXPECT_EQ(FormatOfSafetensorsDtype("F8_E4M3"), WeightFormat::kFp8);
  EXPECT_EQ(FormatOfSafetensorsDtype("I8"), std::nullopt);
}

}  // namespace
}  // namespace tandem::kernels
