#include <gmock/gmock.h>

#include <random>

#include "base/kv_memory.h"

namespace tandem {
namespace {

constexpr auto kStateGroup = CacheGroup::Kind::kState;

TEST(CacheLayout, EqualLayersLieAsOneArray) {
  std::vector groups(4, CacheGroup{.format = "mla-fp8", .row_bytes = 656});
  groups.back().drafter = true;
  const CacheLayout layout(groups);
  constexpr size_t kLayerBytes = size_t{7} * 64 * 656;
  EXPECT_THAT(
      layout.Offsets(/*pages=*/7, /*state_slots=*/5),
      testing::ElementsAre(0, kLayerBytes, 2 * kLayerBytes, 3 * kLayerBytes, 4 * kLayerBytes));
  EXPECT_EQ(layout.MaxPages(10'000'000, /*state_slots=*/5), 10'000'000 / (4 * 64 * 656));
  EXPECT_EQ(layout.format(), "mla-fp8");
  EXPECT_EQ(layout.target_groups(), 3);
  EXPECT_TRUE(layout.supports_prefix_caching());
}

TEST(CacheLayout, CountsCompressedRowsAndState) {
  const CacheLayout layout({{.kind = kStateGroup, .format = "window", .row_bytes = 1000},
                            {.format = "fp8", .row_bytes = 584, .tokens_per_row = 4},
                            {.format = "fp8", .row_bytes = 584, .tokens_per_row = 128},
                            {.format = "draft", .row_bytes = 3, .drafter = true}});
  EXPECT_EQ(layout.page_bytes(), 16 * 584 + 584 + 64 * 3);
  EXPECT_EQ(layout.state_bytes(), 1000);
  // The groups take 2,000, 28,032, 1,752 and 576 bytes, and each is padded to a multiple of 64.
  EXPECT_THAT(layout.Offsets(/*pages=*/3, /*state_slots=*/2),
              testing::ElementsAre(0, 2048, 30'080, 31'872, 32'448));
  EXPECT_EQ(layout.format(), "window+fp8");
  EXPECT_FALSE(layout.supports_prefix_caching());
}

TEST(CacheLayout, MaxPagesIsTheMostThatFit) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    std::vector<CacheGroup> groups(1 + random() % 5);
    for (CacheGroup& group : groups) {
      group.row_bytes = 1 + random() % 50;
      group.tokens_per_row = 1 << random() % 8;
      if (&group != groups.data() && random() % 3 == 0) group.kind = kStateGroup;
    }
    const CacheLayout layout(groups);
    const int slots = 1 + static_cast<int>(random() % 9);
    const uint64_t bytes = random() % 20'000;
    const int pages = layout.MaxPages(bytes, slots);
    ASSERT_TRUE(pages == 0 || layout.MemoryBytes(pages, slots) <= bytes) << round;
    ASSERT_GT(layout.MemoryBytes(pages + 1, slots), bytes) << round;
  }
  const CacheLayout tiny(std::vector{CacheGroup{.row_bytes = 1}});
  EXPECT_EQ(tiny.MaxPages(uint64_t{1} << 60, 0), (1 << 25) - 1);
}

}  // namespace
}  // namespace tandem
