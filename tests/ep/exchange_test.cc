// The exchange's rounds, its sums by node, and its bytes.
#include "tests/ep/metered_group.h"
#include "tests/ep/seeded_exchange.h"

namespace tandem::ep {
namespace {

using kernels::check::ToHost;

TEST(Exchange, RoutingThatOverflowsTakesMoreRoundsAndChangesNoBit) {
  int overflowing = 0;
  for (uint32_t seed = 0; seed < 60; ++seed) overflowing += CheckSeededExchange(seed) > 0 ? 1 : 0;
  EXPECT_GT(overflowing, 20);
}

// DeepEP sends 51 KB, since it sums by node and not by group.
TEST(Exchange, SendsAtMost62KilobytesBetweenNodesForATokenOfV3) {
  constexpr int kRanks = 32;
  constexpr int kTokens = 24;
  std::atomic<size_t> bytes = 0;
  OnEachRank(kRanks, nullptr, [&](ProcessGroup& plain, kernels::Device& device) {
    MeteredGroup group(plain, bytes, 8);
    const ScalingExperts layer(device, {256, 8, 8, 4}, 7168);
    const auto dispatcher =
        OpenDispatcher(device, group, {layer.Shape(kTokens, kRanks), 1, 1, 8, true, true});
    const MoeLayer::Batch batch = layer.Route(kTokens, group.rank());
    const std::vector<float> before = ToHost(device, batch.out);
    const std::vector<float> expected = layer.Expected(batch);
    dispatcher->BeginStep(kRanks * kTokens, kTokens);
    layer.Run(*dispatcher, {batch}, 8 * group.rank());
    // FP8 rounds a value by up to 1/16, and BF16 rounds three more times.
    const std::vector<float> ours = ToHost(device, batch.out);
    for (size_t i = 0; i < ours.size(); ++i) {
      const float allowed = (1.0F / 16 + 3.0F / 256) * std::abs(expected[i] - before[i]) + 1e-4F;
      if (std::abs(ours[i] - expected[i]) > allowed) FAIL() << ours[i] << " for " << expected[i];
    }
  });
  const size_t per_token = bytes / (size_t{kRanks} * kTokens);
  RecordProperty("bytes_per_token", static_cast<int>(per_token));
  EXPECT_GT(per_token, 51'000);
  EXPECT_LE(per_token, 62'000);
}

}  // namespace
}  // namespace tandem::ep
