// Which prefill rank the router gives a prompt to.
#include <gmock/gmock.h>

#include <deque>
#include <set>

#include "server/lifecycle/offline_router.h"
#include "tests/server/support.h"

namespace tandem::server {
namespace {

// Two units of two ranks. A rank is named by 10 × its unit + its number.
class CacheRouting : public testing::Test {
 protected:
  void SetUp() override {
    for (const int unit : {1, 2}) Add(unit);
  }

  void Add(int unit, bool caches = true) {
    cluster::Hello hello = HelloOf(std::to_string(unit), cluster::POOL_PREFILL, 4096);
    hello.set_ranks(2);
    hello.set_prefix_cache(caches);
    ASSERT_TRUE(router.Add(WorkerKey(unit), hello, {}).ok());
  }
  static cluster::Sequence Prompt(Token token, int length, uint64_t group = 0) {
    cluster::Sequence sequence;
    sequence.mutable_tokens()->Resize(length, token);
    sequence.set_prompt_length(length);
    sequence.set_choice_group(group);
    return sequence;
  }
  void ReportCached(int place, const cluster::Sequence& prompt, bool gained = true) {
    cluster::KvEvents events;
    events.set_rank(place % 10);
    for (const PageTag tag : PrefillDemand(prompt, 1).tags) {
      (gained ? events.mutable_gained() : events.mutable_lost())->Add(static_cast<uint64_t>(tag));
    }
    router.OnKvEvents(WorkerKey(place / 10), events);
  }
  int Place(const cluster::Sequence& prompt, const std::vector<WorkerKey>& suspects = {}) {
    placement = router.Place(PrefillDemand(prompt, 1), suspects, {});
    return 10 * static_cast<int>(placement.worker) + placement.rank;
  }

  OfflineRouter router{kVocabSize, 1 << 20};
  Placement placement;
};

TEST_F(CacheRouting, TheLongestPrefixWinsAndOnlyTheRestIsLoad) {
  ReportCached(11, Prompt(1, 640));
  ReportCached(21, Prompt(1, 1280));
  EXPECT_EQ(Place(Prompt(1, 2000)), 21);
  EXPECT_EQ(placement.tokens, 2000 - 1280);
}

TEST_F(CacheRouting, APromptFollowsOneThatIsBeingComputed) {
  const int first = Place(Prompt(1, 1000));
  EXPECT_EQ(Place(Prompt(1, 1100)), first);
  EXPECT_NE(Place(Prompt(2, 1100)), first);
}

TEST_F(CacheRouting, ShortPromptsStayOutOfALongOnesUnitButItsNextTurnFollowsIt) {
  const int owner = Place(Prompt(1, 20'000));
  for (Token token = 2; token < 55; ++token) EXPECT_NE(Place(Prompt(token, 100)) / 10, owner / 10);
  EXPECT_EQ(Place(Prompt(1, 20'100)), owner);
}

TEST_F(CacheRouting, AShortPrefixIsNotWorthALongQueue) {
  const int busy = Place(Prompt(2, 20'000));
  ReportCached(busy, Prompt(1, 128));
  EXPECT_NE(Place(Prompt(1, 1000)), busy);
}

TEST_F(CacheRouting, APrefixThatAllPromptsHaveSpreadsEvenWithoutQueues) {
  std::map<int, int> prompts;
  for (Token token = 2; token < 202; ++token) {
    cluster::Sequence prompt = Prompt(token, 4000);
    std::fill_n(prompt.mutable_tokens()->begin(), 512, 1);
    const int place = Place(prompt);
    ++prompts[place];
    ReportCached(place, prompt);
    router.Release(placement);
  }
  EXPECT_THAT(prompts, testing::SizeIs(4));
  EXPECT_THAT(prompts, testing::Each(testing::Pair(testing::_, testing::Le(55))));
}

TEST_F(CacheRouting, ALongPrefixSpreadsOnceManyHaveWaitedForIt) {
  std::deque<Placement> running;
  std::map<int, int> later;
  for (Token token = 2; token < 402; ++token) {
    cluster::Sequence prompt = Prompt(token, 4500);
    std::fill_n(prompt.mutable_tokens()->begin(), 4000, 1);
    const int place = Place(prompt);
    later[place] += token >= 202 ? 1 : 0;
    ReportCached(place, prompt);
    running.push_back(placement);
    if (running.size() < 16) continue;
    router.Release(running.front());
    running.pop_front();
  }
  EXPECT_THAT(later, testing::SizeIs(4));
  EXPECT_THAT(later, testing::Each(testing::Pair(testing::_, testing::Le(60))));
}

TEST_F(CacheRouting, WhatIsLostReleasedSaltedOrGoneCountsForNothing) {
  ReportCached(20, Prompt(1, 640));
  ReportCached(20, Prompt(1, 640), /*gained=*/false);
  Place(Prompt(2, 640));
  router.Release(placement);
  ReportCached(11, Prompt(3, 640));
  router.Remove(WorkerKey{1});
  Add(3);
  ReportCached(21, Prompt(4, 640));
  cluster::Sequence salted = Prompt(4, 640);
  salted.set_cache_salt("salt");
  ReportCached(29, Prompt(5, 640));
  for (const auto& prompt :
       {Prompt(1, 640), Prompt(2, 640), Prompt(3, 640), salted, Prompt(5, 640)}) {
    Place(prompt);
    EXPECT_EQ(placement.tokens, 640) << prompt.tokens(0);
    router.Release(placement);
  }
}

TEST_F(CacheRouting, NoPrefixIsWorthASuspect) {
  ReportCached(10, Prompt(1, 6400));
  EXPECT_GE(Place(Prompt(1, 6400), {WorkerKey{1}}), 20);
}

TEST_F(CacheRouting, WithoutCachesOnlyAPromptsChoicesStayTogether) {
  for (const int unit : {1, 2}) {
    router.Remove(WorkerKey(unit));
    Add(unit + 2, /*caches=*/false);
  }
  std::set<int> places;
  for (int i = 0; i < 4; ++i) places.insert(Place(Prompt(1, 1000)));
  EXPECT_EQ(places.size(), 4);
  const int first = Place(Prompt(1, 10, /*group=*/7));
  for (int i = 0; i < 4; ++i) EXPECT_EQ(Place(Prompt(1, 10, /*group=*/7)), first);
  EXPECT_NE(Place(Prompt(1, 10, /*group=*/8)), first);
}

}  // namespace
}  // namespace tandem::server
