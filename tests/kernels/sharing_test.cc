// The weights and the cores that the processes of one machine share. Each object here stands for
// one process.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>

#include "kernels/host/cpu_sharing_table.h"
#include "kernels/host/shared_arena.h"
#include "kernels/host/thread_pool.h"

namespace tandem::kernels {
namespace {

class Sharing : public testing::Test {
 protected:
  ~Sharing() override { close(file); }

  const int file = memfd_create("test", 0);
};

TEST_F(Sharing, WhatOneHasFilledAnotherFindsComplete) {
  SharedArena first(file);
  SharedArena second(file);
  std::mt19937 random(3);
  // One piece takes a mapping of its own.
  for (const size_t bytes : {1, 100, 3 << 20, 130 << 20, 64, 2 << 20}) {
    const auto value = static_cast<std::byte>(1 + random() % 255);
    const bool swapped = random() % 2 == 0;
    const auto fill = [&](std::byte* to) { to[0] = to[bytes - 1] = value; };
    ASSERT_TRUE((swapped ? second : first).Next(bytes, fill).ok());
    const auto found = (swapped ? first : second).Next(bytes, [](std::byte*) { ADD_FAILURE(); });
    EXPECT_EQ(found.value().front(), value);
    EXPECT_EQ(found.value().back(), value);
  }
}

TEST_F(Sharing, NoneWaitsForOneThatIsStuckInAPiece) {
  SharedArena stuck(file);
  SharedArena other(file);
  int fills = 0;
  const auto count = [&](std::byte*) { ++fills; };
  const auto overtake = [&](std::byte*) {
    for (int piece = 0; piece < 3; ++piece) ASSERT_TRUE(other.Next(10, count).ok());
  };
  ASSERT_TRUE(stuck.Next(10, overtake).ok());
  EXPECT_EQ(fills, 3);
  for (int piece = 1; piece < 4; ++piece) ASSERT_TRUE(stuck.Next(10, count).ok());
  EXPECT_EQ(fills, 4);
}

TEST_F(Sharing, TakeEqualPartsOfTheCoresAndAllWhenAlone) {
  const auto open = [&] { return CpuSharingTable::Open(file, 12).value(); };
  const std::unique_ptr<CpuSharingTable> tables[] = {open(), open(), open()};
  EXPECT_EQ(tables[0]->BeginLoop(12), 12);
  // A process counts for a limited time, so a pause of the test may need another try.
  const auto part_when_all_are_busy = [&] {
    tables[1]->BeginLoop(12);
    tables[2]->BeginLoop(12);
    return tables[0]->BeginLoop(12);
  };
  EXPECT_EQ(std::min(part_when_all_are_busy(), part_when_all_are_busy()), 4);
  // The third has died in its loop.
  tables[1]->EndLoop();
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));
  EXPECT_EQ(tables[0]->BeginLoop(12), 12);
}

TEST_F(Sharing, TakeTheCoresThatOthersHaveNoThreadsFor) {
  const auto small = CpuSharingTable::Open(file, 16).value();
  const auto large = CpuSharingTable::Open(file, 16).value();
  const auto part = [&] {
    EXPECT_EQ(small->BeginLoop(4), 4);
    return large->BeginLoop(16);
  };
  EXPECT_EQ(std::min(part(), part()), 12);
}

TEST_F(Sharing, LoopsCoverEachIndexOnceWhileTheirPartChanges) {
  const auto run = [&](uint32_t seed) {
    std::mt19937 random(seed);
    ThreadPool pool(4);
    pool.ShareCores(CpuSharingTable::Open(file, 4).value());
    for (int round = 0; round < 300; ++round) {
      std::vector<int> visits(random() % 60);
      pool.For(static_cast<int>(visits.size()), 1, [&](int index, int, int) { ++visits[index]; });
      ASSERT_EQ(visits, std::vector(visits.size(), 1));
      if (random() % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  };
  const std::jthread others[] = {std::jthread(run, 1), std::jthread(run, 2), std::jthread(run, 3)};
  run(4);
}

}  // namespace
}  // namespace tandem::kernels
