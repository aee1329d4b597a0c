#include "scheduler/decode.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "base/token.h"

namespace tandem::scheduler {
namespace {

TEST(AdmitToDecode, TakesAPageOfHeadroomButNoMoreThanTheAnswerCanUse) {
  EXPECT_EQ(AdmitToDecode({100, 0, 1000}, {}, {16, 4}), 164);
  EXPECT_EQ(AdmitToDecode({100, 0, 110}, {}, {16, 4}), 110);
}

TEST(AdmitToDecode, WaitsForAPlaceInTheBatchForPagesAndAfterAPreemption) {
  const std::vector<RunningRequest> one{{64, 1000, 1, true}};
  const WaitingRequest waiting{64, 0, 1000};
  // The waiting request needs two pages, and the running one needs one to grow into.
  EXPECT_EQ(AdmitToDecode(waiting, one, {3, 2}), 128);
  EXPECT_EQ(AdmitToDecode(waiting, one, {2, 2}), std::nullopt);
  EXPECT_EQ(AdmitToDecode(waiting, one, {3, 1}), std::nullopt);
  EXPECT_EQ(AdmitToDecode(waiting, one, {3, 2, /*preempted=*/true}), std::nullopt);
}

TEST(NextDecodeBatch, TheYoungestPaysForAnOlderOnesPage) {
  DecodeBatch batch;
  const RunningRequest needy{65, 1000, 1, true};
  const RunningRequest content{10, 1000, 1, true};
  NextDecodeBatch(std::vector{needy, content, content}, 0, batch);
  EXPECT_EQ(batch.run, (std::vector{0, 1}));
  EXPECT_EQ(batch.keep, 2);

  NextDecodeBatch(std::vector{content, content, needy}, 0, batch);
  EXPECT_EQ(batch.run, (std::vector{0, 1}));
  EXPECT_EQ(batch.keep, 3);
}

TEST(NextDecodeBatch, EveryAnswerEndsInAPoolThatIsTooSmallForThemAll) {
  int preemptions = 0;
  for (uint32_t seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const int total_pages = 2 + random() % 8;
    DecodeCapacity capacity{total_pages, 8};
    std::deque<WaitingRequest> queue;
    for (int i = 0; i < 12; ++i) {
      const int length = 1 + random() % 60;
      const int max_tokens = total_pages * kPageTokens - length;
      queue.push_back({length, 0, length + 1 + static_cast<int>(random() % max_tokens)});
    }
    std::vector<RunningRequest> running;
    DecodeBatch batch;
    while (!queue.empty() || !running.empty()) {
      while (!queue.empty()) {
        const auto tokens = AdmitToDecode(queue[0], running, capacity);
        if (!tokens) break;
        running.push_back({queue[0].length + 1, queue[0].final_length, PagesFor(*tokens), true});
        capacity.free_pages -= PagesFor(*tokens);
        queue.pop_front();
      }
      NextDecodeBatch(running, capacity.free_pages, batch);
      ASSERT_TRUE(!batch.run.empty() && batch.run[0] == 0) << "the oldest must advance";
      for (; std::ssize(running) > batch.keep; running.pop_back(), ++preemptions) {
        queue.push_back({running.back().next_length - 1, 0, running.back().final_length});
        capacity.free_pages += running.back().pages;
        capacity.preempted = true;
      }
      for (const int index : batch.run) {
        RunningRequest& request = running.at(index);
        const int pages = std::max(request.pages, PagesFor(request.next_length++));
        capacity.free_pages -= pages - request.pages;
        request.pages = pages;
      }
      ASSERT_GE(capacity.free_pages, 0);
      std::erase_if(running, [&](const RunningRequest& request) {
        if (request.next_length <= request.final_length) return false;
        capacity.free_pages += request.pages;
        capacity.preempted = false;
        return true;
      });
    }
    EXPECT_EQ(capacity.free_pages, total_pages);
  }
  EXPECT_GT(preemptions, 0);
}

}  // namespace
}  // namespace tandem::scheduler
