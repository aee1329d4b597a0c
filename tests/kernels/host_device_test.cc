// The operations that the reference and the CPU share, against values worked out by hand.
#include <gmock/gmock.h>

#include <cmath>

#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/reference_device.h"

namespace tandem::kernels {
namespace {

using testing::ElementsAre;

// Disk caches are filed by these strings.
TEST(HostDevice, NamesItsArithmeticWithoutItsThreads) {
  EXPECT_EQ(cpu::MakeDevice(cpu::kAvx2, 2)->info().description, "cpu avx2, 2 threads");
  EXPECT_EQ(cpu::MakeDevice(cpu::kAvx2Vnni, 2)->info().arithmetic, "cpu avx2");
  EXPECT_EQ(MakeReferenceDevice(1)->info().arithmetic, "cpu reference");
}

TEST(HostDevice, CountsTheMemoryThatItHolds) {
  const auto device = MakeReferenceDevice(1);
  ASSERT_TRUE(device->memory().Allocate(100).ok());
  ASSERT_TRUE(device->memory().AllocateSparse(20).ok());
  const MemoryUsage usage = device->memory().Usage();
  EXPECT_EQ(usage.held, 120);
  EXPECT_GE(usage.total, usage.free);
}

TEST(HostDevice, ScalesOnlyTheView) {
  float values[] = {1, 2, 3, 4, 5, 6};
  MakeReferenceDevice(1)->elementwise().Scale({values, 2, 2, 3}, 0.5F);
  EXPECT_THAT(values, ElementsAre(0.5, 1, 3, 2, 2.5, 6));
}

TEST(HostDevice, ResolvesPlaceholdersWithSampledTokens) {
  const auto device = MakeReferenceDevice(1);
  float logits[] = {0, 0, 9, 0, 9, 0};
  const std::vector<SampleRequest> greedy(2, {.params = {.temperature = 0}});
  Sampled results[2];
  int32_t sampled[2];
  device->sampling().Sample({logits, 2, 3, 3}, greedy, results, sampled);
  int32_t token_ids[] = {~1, 0, ~0, 7};
  device->elementwise().ResolveTokenIds(token_ids, sampled);
  EXPECT_THAT(token_ids, ElementsAre(1, 0, 2, 7));
}

// The softmax is (0.1, 0.4, 0.2, 0.3).
TEST(HostDevice, NormalizesTheChosenSoftmaxScores) {
  float logits[] = {std::log(1.0F), std::log(4.0F), std::log(2.0F), std::log(3.0F)};
  for (const bool normalize : {false, true}) {
    int32_t ids[2];
    float weights[2];
    MakeReferenceDevice(1)->moe().SelectExperts(
        {logits, 1, 4, 4}, nullptr,
        {.num_experts = 4, .top_k = 2, .scoring = ScoringFunc::kSoftmax, .normalize = normalize},
        {{ids, 1, 2, 2}, {weights, 1, 2, 2}});
    EXPECT_THAT(ids, ElementsAre(1, 3));
    EXPECT_NEAR(weights[0], normalize ? 4.0 / 7 : 0.4, 1e-6);
    EXPECT_NEAR(weights[1], normalize ? 3.0 / 7 : 0.3, 1e-6);
  }
}

// In E4M3, 0x38 is 1 and 0x40 is 2.
TEST(HostDevice, RepacksValuesAndScalesUnderEachQuantization) {
  const std::vector<std::byte> ones(64, std::byte{0x38});
  const std::vector<std::byte> twos(64, std::byte{0x40});
  const float scales[] = {1, 3};
  std::vector<float> in(64, 1);
  for (const Quantization quantization : {Quantization::kNone, Quantization::kInt8}) {
    const auto device = cpu::MakeDevice(cpu::kAvx2, 1);
    LinearOps& linear = device->linear();
    const Matrix matrix =
        linear.Pack({WeightFormat::kFp8, 1, 64, ones.data(), &scales[0]}, quantization).value();
    EXPECT_EQ(matrix.format, linear.PackedFormat(WeightFormat::kFp8, quantization));
    ASSERT_TRUE(linear.Repack({WeightFormat::kFp8, 1, 64, twos.data(), &scales[1]}, matrix).ok());
    float out = 0;
    linear.Linear({in.data(), 1, 64, 64}, {{{matrix, {&out, 1, 1, 1}}}});
    EXPECT_NEAR(out, 64 * 2 * 3, 0.01);
  }
}

}  // namespace
}  // namespace tandem::kernels
