#include "scheduler/pool_size.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <vector>

namespace tandem::scheduler {
namespace {

constexpr DecodeRank kRoomyRank{.max_batch = 100, .kv_pages = 1e6};

// Ten ranks with 20 answers each.
PoolLoad Answering(double seconds_per_token) {
  return {.loaded_ranks = 10,
          .batched = 200,
          .sampled_per_second = 200 / seconds_per_token,
          .running = 200,
          .kv_pages_used = 2000};
}

TEST(PoolSize, ATightFirstTokenTargetKeepsPrefillIdler) {
  const PoolLoad prefill{
      .loaded_ranks = 17, .batched = 17, .sampled_per_second = 170, .running = 17};
  EXPECT_DOUBLE_EQ(PrefillRanksNeeded(prefill, {}, {.ttft_ms = 60'000}, 60), 20);
  // Prompts of 100 ms. By Erlang's C formula, 20 ranks add a mean wait of 13 ms, and 22 of 4 ms.
  EXPECT_DOUBLE_EQ(PrefillRanksNeeded(prefill, {}, {.ttft_ms = 2.3 * 115}, 60), 20);
  EXPECT_NEAR(PrefillRanksNeeded(prefill, {}, {.ttft_ms = 2.3 * 104}, 60), 22, 1);
  // One rank that is 68% busy: nine prompts in ten take at most 2.3 x 100 / 0.32 ms.
  const PoolLoad one{.loaded_ranks = 0.68, .batched = 1, .sampled_per_second = 6.8, .running = 1};
  EXPECT_DOUBLE_EQ(PrefillRanksNeeded(one, {}, {.ttft_ms = 719}, 60), 1);
  EXPECT_DOUBLE_EQ(PrefillRanksNeeded(prefill, {}, {.ttft_ms = 1}, 60), 34);
}

TEST(PoolSize, TheQueueCountsForDecodeWhileItsAnswersLeaveNoPlace) {
  const PoolLoad prefill{
      .loaded_ranks = 0.85, .batched = 1, .sampled_per_second = 8.5, .running = 11, .waiting = 740};
  const Targets loose{60'000, 60'000};
  PoolLoad decode{.loaded_ranks = 1,
                  .batched = 100,
                  .sampled_per_second = 1000,
                  .running = 100,
                  .waiting = 10,
                  .waiting_share = 1};
  EXPECT_DOUBLE_EQ(PrefillRanksNeeded(prefill, decode, loose, 15), 1);
  EXPECT_DOUBLE_EQ(DecodeRanksNeeded(prefill, decode, kRoomyRank, loose), 10);
  decode.waiting = decode.waiting_share = 0;
  EXPECT_DOUBLE_EQ(PrefillRanksNeeded(prefill, decode, loose, 15), 6);
  EXPECT_DOUBLE_EQ(DecodeRanksNeeded(prefill, decode, kRoomyRank, loose), 100 / 85.0);
  decode = {.running = 100, .waiting = 10, .waiting_share = 1};
  EXPECT_DOUBLE_EQ(PrefillRanksNeeded(prefill, decode, loose, 15), 6);
  EXPECT_DOUBLE_EQ(DecodeRanksNeeded(prefill, decode, kRoomyRank, loose), 0);
}

TEST(PoolSize, DecodeIsBoundByItsSlotsItsMemoryOrItsTarget) {
  const Targets loose{.tpot_ms = 60'000};
  EXPECT_DOUBLE_EQ(DecodeRanksNeeded({}, Answering(0.17), kRoomyRank, loose), 200 / 85.0);
  EXPECT_DOUBLE_EQ(DecodeRanksNeeded({}, Answering(0.17), {100, 400}, loose), 200 / 34.0);
  EXPECT_DOUBLE_EQ(DecodeRanksNeeded({}, Answering(0.17), kRoomyRank, {.tpot_ms = 100}), 20);
}

TEST(PoolSize, ATargetOutOfReachDoesNotGiveEachAnswerARank) {
  const Targets impossible{.tpot_ms = 1};
  EXPECT_DOUBLE_EQ(DecodeRanksNeeded({}, Answering(0.05), kRoomyRank, impossible), 200);
  EXPECT_DOUBLE_EQ(DecodeRanksNeeded({}, Answering(0.05),
                                     {100, 1e6, /*unbatched_tpot_seconds=*/0.04}, impossible),
                   10);
}

TEST(StabilizationWindow, GivesThePeakOfItsWindow) {
  std::mt19937 random(1);
  constexpr int kWindow = 20;
  StabilizationWindow stabilizer(kWindow);
  std::vector<int> wanted;
  for (int second = 0; second < 2000; ++second) {
    wanted.push_back(static_cast<int>(random() % (1 + second % 100)));
    const auto oldest = wanted.begin() + std::max(second - kWindow, 0);
    ASSERT_EQ(stabilizer.Update(second, wanted.back()), *std::max_element(oldest, wanted.end()));
  }
}

}  // namespace
}  // namespace tandem::scheduler
