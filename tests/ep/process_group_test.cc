#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "transport/ep/gloo_process_group.h"

namespace tandem::ep {
namespace {

template <typename Body>
void OnEachRank(const std::vector<std::unique_ptr<GlooProcessGroup>>& groups, Body body) {
  std::vector<std::jthread> threads;
  for (const auto& group : groups) {
    if (group != nullptr) threads.emplace_back([&] { body(*group); });
  }
}

struct OwnedBuffers : AllToAllBuffers {
  explicit OwnedBuffers(const AllToAllBuffers& shape)
      : AllToAllBuffers(shape), memory(2 * send.bytes()) {
    recv = send;
    send.data = memory.data();
    recv.data = memory.data() + send.bytes();
  }
  std::vector<std::byte> memory;
};

TEST(ProcessGroup, GathersInTheRanksOrderAtAnySize) {
  for (const int size : {1, 2, 3, 6, 7}) {
    std::vector<int> expected(size_t{2} * size);
    std::iota(expected.begin(), expected.end(), 0);
    OnEachRank(GlooProcessGroup::InOneProcess(size).value(), [&](ProcessGroup& group) {
      const int own[] = {2 * group.rank(), 2 * group.rank() + 1};
      EXPECT_EQ(AllGatherList<int>(group, own).value(), expected);
    });
  }
}

TEST(ProcessGroup, SendsOnlyTheFilledPartsAmongEveryOtherRank) {
  const auto records = [](int from, int to) { return (from + 2 * to) % 5; };
  OnEachRank(GlooProcessGroup::InOneProcess(6).value(), [&](ProcessGroup& group) {
    const int rank = group.rank();
    OwnedBuffers buffers({.send = {3, 5, 16}, .first_rank = rank % 2, .rank_step = 2});
    std::fill_n(buffers.send.data, buffers.send.bytes(), std::byte(rank + 1));
    for (int peer = 0; peer < 3; ++peer)
      RecordCount(buffers.send, peer) = records(rank, buffers.RankOf(peer));
    ASSERT_TRUE(group.AllToAll(buffers).ok());
    for (int peer = 0; peer < 3; ++peer) {
      const int count = records(buffers.RankOf(peer), rank);
      EXPECT_EQ(RecordCount(buffers.recv, peer), count);
      std::vector expected(size_t{16} * count, std::byte(buffers.RankOf(peer) + 1));
      expected.resize(size_t{16} * 5);
      EXPECT_THAT(expected,
                  testing::ElementsAreArray(buffers.recv.Record(peer, 0), expected.size()));
    }
  });
}

TEST(ProcessGroup, NamesARankThatIsGoneOrSilent) {
  for (const bool gone : {true, false}) {
    auto groups = GlooProcessGroup::InOneProcess(2).value();
    if (gone) groups[1].reset();
    groups[0]->SetTimeout(std::chrono::milliseconds(gone ? 30000 : 50));
    const OwnedBuffers buffers({.send = {2, 1, 16}});
    RecordCount(buffers.send, 0) = 1;
    EXPECT_THAT(std::string(Message(groups[0]->AllToAll(buffers))),
                testing::StartsWith("lost rank 1: "));
    EXPECT_EQ(RecordCount(buffers.recv, 0), 0);
  }
}

}  // namespace
}  // namespace tandem::ep
