#include "engine/page_pool.h"

#include <gmock/gmock.h>

#include <limits>
#include <random>
#include <set>

namespace tandem::engine {
namespace {

TEST(PagePool, GivesWholePages) {
  PagePool pool(4);
  for (const auto& [tokens, pages] : {std::pair(0, 0), {1, 1}, {64, 1}, {65, 2}, {256, 4}}) {
    const PageLease lease = pool.Reserve(tokens).value();
    EXPECT_EQ(std::ssize(lease.pages()), pages);
    EXPECT_EQ(pool.used(), pages);
  }
  EXPECT_EQ(pool.free(), 4);
}

TEST(PagePool, AFailedReservationTakesNothing) {
  PagePool pool(4);
  PageLease lease = pool.Reserve(65).value();
  for (const int tokens : {257, std::numeric_limits<int>::max()}) {
    EXPECT_TRUE(absl::IsResourceExhausted(pool.Reserve(tokens).status())) << tokens;
    EXPECT_TRUE(absl::IsResourceExhausted(lease.GrowTo(tokens))) << tokens;
  }
  EXPECT_EQ(lease.pages().size(), 2);
  EXPECT_EQ(pool.free(), 2);
}

TEST(PagePool, ASharedPageOutlivesItsFirstHolder) {
  PagePool pool(3);
  PageLease first = pool.Reserve(192).value();
  const std::vector<PageId> pages(first.pages().begin(), first.pages().end());
  const PageLease second = first.Share(2);
  EXPECT_EQ(pool.used(), 3);
  first = PageLease();
  EXPECT_THAT(second.pages(), testing::ElementsAre(pages[0], pages[1]));
  EXPECT_EQ(pool.Reserve(1).value().pages()[0], pages[2]);
}

std::set<PageId> HeldPages(const std::vector<PageLease>& leases) {
  std::set<PageId> held;
  for (const PageLease& lease : leases) held.insert(lease.pages().begin(), lease.pages().end());
  return held;
}

TEST(PagePool, CountsWhatIsHeldAndNeverHandsItOutAgain) {
  PagePool pool(24);
  std::mt19937 random(1);
  std::vector<PageLease> leases(6);
  for (PageLease& lease : leases) lease = pool.Reserve(0).value();
  for (int round = 0; round < 3000; ++round) {
    PageLease& lease = leases[random() % leases.size()];
    const int tokens = static_cast<int>(random() % 700);
    const int before = static_cast<int>(lease.pages().size());
    const int missing = std::max(PagesFor(tokens) - before, 0);
    if (const auto action = random() % 4; action == 0) {
      lease.ShrinkTo(tokens);
      ASSERT_EQ(std::ssize(lease.pages()), std::min(before, PagesFor(tokens)));
    } else if (action == 1) {
      leases[random() % leases.size()] = lease.Share(static_cast<int>(random() % (before + 1)));
    } else {
      const int held = static_cast<int>(HeldPages(leases).size());
      const bool fits = held + missing <= pool.total();
      ASSERT_EQ(lease.GrowTo(tokens).ok(), fits);
      ASSERT_EQ(std::ssize(HeldPages(leases)), fits ? held + missing : held);
    }
    ASSERT_EQ(pool.used(), std::ssize(HeldPages(leases)));
  }
  leases.clear();
  EXPECT_EQ(pool.free(), 24);
}

TEST(PagePool, AModelWithoutStateNeedsNoSlots) {
  PagePool pool(2);
  EXPECT_EQ(pool.Reserve(1).value().state_slot(), PageLease::kNoStateSlot);
  EXPECT_EQ(pool.free_state_slots(), std::numeric_limits<int>::max());
}

TEST(PagePool, AReservationTakesBothPagesAndAStateSlotOrNeither) {
  PagePool pool(/*pages=*/4, /*state_slots=*/1);
  EXPECT_TRUE(absl::IsResourceExhausted(pool.Reserve(257).status()));
  EXPECT_EQ(pool.free_state_slots(), 1);
  PageLease lease = pool.Reserve(64).value();
  EXPECT_EQ(Message(pool.Reserve(64).status()), "no KV state slot is free");
  EXPECT_EQ(pool.free(), 3);

  // A lease keeps its one slot as it grows and shrinks, and does not share it.
  EXPECT_TRUE(lease.GrowTo(128).ok());
  PageLease shared = lease.Share(1);
  lease.ShrinkTo(0);
  EXPECT_EQ(lease.state_slot(), 0);
  EXPECT_EQ(shared.state_slot(), PageLease::kNoStateSlot);
  EXPECT_TRUE(absl::IsResourceExhausted(shared.GrowTo(64)));
  lease = PageLease();
  EXPECT_TRUE(shared.GrowTo(64).ok());
  EXPECT_EQ(shared.state_slot(), 0);
}

TEST(PagePool, NoTwoLeasesHoldOneStateSlot) {
  constexpr int kSlots = 4;
  PagePool pool(/*pages=*/100, kSlots);
  std::mt19937 random(3);
  std::vector<PageLease> leases(7);
  const auto held = [&] {
    std::multiset<int> slots;
    for (const PageLease& lease : leases) slots.insert(lease.state_slot());
    slots.erase(PageLease::kNoStateSlot);
    return slots;
  };
  for (int round = 0; round < 3000; ++round) {
    PageLease& lease = leases[random() % leases.size()];
    if (const auto action = random() % 4; action == 0) {
      lease = std::move(leases[random() % leases.size()]);
    } else if (action == 1) {
      lease = PageLease();
    } else {
      absl::StatusOr<PageLease> reserved = pool.Reserve(static_cast<int>(random() % 200));
      ASSERT_EQ(reserved.ok(), std::ssize(held()) < kSlots);
      if (reserved.ok()) lease = *std::move(reserved);
    }
    const std::multiset<int> slots = held();
    for (const int slot : slots) ASSERT_TRUE(slot >= 0 && slot < kSlots && slots.count(slot) == 1);
    ASSERT_EQ(pool.free_state_slots(), kSlots - std::ssize(slots));
  }
}

std::vector<PageKey> KeysOf(uint8_t prompt, int pages) {
  std::vector<PageKey> keys(pages);
  for (int i = 0; i < pages; ++i) keys[i] = {prompt, static_cast<uint8_t>(i)};
  return keys;
}

// Takes the prompt's pages as a worker does, and returns how many were there.
int Use(PagePool& pool, const std::vector<PageKey>& keys) {
  PageLease lease = pool.MatchPrefix(keys);
  const int found = lease.size();
  EXPECT_TRUE(lease.GrowTo(static_cast<int>(keys.size()) * kPageTokens).ok());
  for (int i = found; i < lease.size(); ++i) EXPECT_TRUE(pool.Cache(lease.pages()[i], keys[i]));
  return found;
}

TEST(PagePool, APageHasOneKeyAndAKeyOnePage) {
  PagePool pool(3);
  const std::vector<PageKey> keys = KeysOf(1, 2);
  const PageLease lease = pool.Reserve(128).value();
  EXPECT_TRUE(pool.Cache(lease.pages()[0], keys[0]));
  EXPECT_FALSE(pool.Cache(lease.pages()[0], keys[1]));
  EXPECT_FALSE(pool.Cache(lease.pages()[1], keys[0]));
  EXPECT_THAT(pool.MatchPrefix(keys).pages(), testing::ElementsAre(lease.pages()[0]));
  pool.Evict(keys[0]);
  EXPECT_EQ(pool.MatchPrefix(keys).size(), 0);
  EXPECT_EQ(pool.used(), 2);
}

TEST(PagePool, EvictsAsAPlainListInOrderOfUseDoes) {
  PagePool pool(20);
  int reported = 0;
  pool.OnEvict([&](PageId) { ++reported; });
  std::vector<PageKey> newest_first;
  int evicted = 0;
  std::mt19937 random(2);
  for (int round = 0; round < 3000; ++round) {
    const std::vector<PageKey> keys = KeysOf(random() % 7, 1 + static_cast<int>(random() % 8));
    const auto known = [&](const PageKey& key) {
      return std::ranges::count(newest_first, key) > 0;
    };
    ASSERT_EQ(Use(pool, keys), std::ranges::find_if_not(keys, known) - keys.begin());
    for (const PageKey& key : keys) std::erase(newest_first, key);
    newest_first.insert(newest_first.begin(), keys.begin(), keys.end());
    for (; std::ssize(newest_first) > pool.total(); ++evicted) newest_first.pop_back();
    ASSERT_EQ(reported, evicted);
    ASSERT_EQ(pool.used(), 0);
  }
}

}  // namespace
}  // namespace tandem::engine
