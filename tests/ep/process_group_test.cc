#include <gmock/gmock.h>

#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "tests/transport/strangers.h"
#include "transport/ep/tcp_process_group.h"

namespace tandem::ep {
namespace {

template <typename Body>
void OnEachRank(const std::vector<std::unique_ptr<TcpProcessGroup>>& groups, Body body) {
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
  for (const int size : {1, 2, 3, 6, 7, 13}) {
    std::vector<int> expected(size_t{2} * size);
    std::iota(expected.begin(), expected.end(), 0);
    OnEachRank(TcpProcessGroup::InOneProcess(size).value(), [&](ProcessGroup& group) {
      const int own[] = {2 * group.rank(), 2 * group.rank() + 1};
      EXPECT_EQ(AllGatherList<int>(group, own).value(), expected);
    });
  }
}

TEST(ProcessGroup, GathersPartsOfAnySizes) {
  for (const int size : {1, 2, 3, 6, 7, 13}) {
    std::mt19937 random(size);
    // In the first round all parts are empty, and in the second one is more than a socket buffers.
    std::vector rounds(8, std::vector<std::string>(size));
    for (size_t round = 1; round < rounds.size(); ++round) {
      for (std::string& part : rounds[round]) {
        part.resize(random() % 2 == 0 ? 0 : random() % 3000);
        std::ranges::generate(part, [&] { return static_cast<char>(random()); });
      }
    }
    rounds[1][random() % size].append(5 << 20, 'x');
    OnEachRank(TcpProcessGroup::InOneProcess(size).value(), [&](ProcessGroup& group) {
      for (const std::vector<std::string>& parts : rounds) {
        EXPECT_TRUE(group.AllGatherParts(parts[group.rank()]).value() == parts);
      }
    });
  }
}

// Rank 0 joins the experts' all-to-all only after the other calls, so they must not wait for it.
TEST(ProcessGroup, ExchangesContextAndGathersWhileAnotherThreadWaitsForExperts) {
  constexpr int kRanks = 7;
  OnEachRank(TcpProcessGroup::InOneProcess(kRanks).value(), [&](ProcessGroup& group) {
    const int rank = group.rank();
    const auto exchange = [&](Channel channel, int round) {
      const auto mark = [&](int from, int to) {
        return std::byte(round * 50 + from * kRanks + to);
      };
      const OwnedBuffers buffers({.send = {kRanks, 1, 16}});
      for (int peer = 0; peer < kRanks; ++peer) {
        RecordCount(buffers.send, peer) = 1;
        *buffers.send.Record(peer, 0) = mark(rank, peer);
      }
      ASSERT_TRUE(group.AllToAll(buffers, channel).ok());
      for (int peer = 0; peer < kRanks; ++peer) {
        EXPECT_EQ(*buffers.recv.Record(peer, 0), mark(peer, rank));
      }
    };
    std::jthread experts;
    if (rank > 0) experts = std::jthread(exchange, Channel::kExperts, 0);
    for (int round = 1; round < 5; ++round) {
      exchange(Channel::kContext, round);
      EXPECT_THAT(AllGather(group, round).value(), testing::Each(round));
    }
    if (rank == 0) exchange(Channel::kExperts, 0);
  });
}

TEST(ProcessGroup, SendsOnlyTheFilledPartsAmongEveryOtherRank) {
  const auto records = [](int from, int to) { return (from + 2 * to) % 5; };
  OnEachRank(TcpProcessGroup::InOneProcess(6).value(), [&](ProcessGroup& group) {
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

// The largest messages are more than the kernel buffers, so all ranks must send and receive at
// once.
TEST(ProcessGroup, ExchangesMessagesOfAnySizeWhileAnotherThreadGathers) {
  constexpr int kRanks = 3;
  constexpr int kCapacity = 8192;
  const auto records = [](int round, int from, int to) {
    std::mt19937 random((round * kRanks + from) * kRanks + to);
    return round == 0 ? kCapacity : static_cast<int>(random() % kCapacity >> random() % 14);
  };
  OnEachRank(TcpProcessGroup::InOneProcess(kRanks).value(), [&](ProcessGroup& group) {
    const int rank = group.rank();
    const std::jthread gatherer([&] {
      for (int i = 0; i < 100; ++i) {
        ASSERT_THAT(AllGather(group, i + rank).value(), testing::ElementsAre(i, i + 1, i + 2));
      }
    });
    const OwnedBuffers buffers({.send = {kRanks, kCapacity, 1024}});
    const auto fill = [](int round, int from, int to, std::byte* bytes, int count) {
      for (int i = 0; i < count * 1024; i += 64)
        bytes[i] = std::byte(i / 64 % 251 + round + 3 * from + 9 * to);
    };
    for (int round = 0; round < 12; ++round) {
      for (int peer = 0; peer < kRanks; ++peer) {
        RecordCount(buffers.send, peer) = records(round, rank, peer);
        fill(round, rank, peer, buffers.send.Record(peer, 0), records(round, rank, peer));
      }
      ASSERT_TRUE(group.AllToAll(buffers).ok());
      for (int peer = 0; peer < kRanks; ++peer) {
        const int count = records(round, peer, rank);
        ASSERT_EQ(RecordCount(buffers.recv, peer), count);
        std::string expected(count * size_t{1024}, '\0');
        fill(round, peer, rank, reinterpret_cast<std::byte*>(expected.data()), count);
        ASSERT_EQ(std::memcmp(expected.data(), buffers.recv.Record(peer, 0), expected.size()), 0);
      }
    }
  });
}

TEST(ProcessGroup, RefusesAMessageThatIsLongerThanItsRoom) {
  OnEachRank(TcpProcessGroup::InOneProcess(2).value(), [&](ProcessGroup& group) {
    const std::vector<int> own(1 + group.rank());
    const absl::Status status = AllGatherList<int>(group, own).status();
    if (group.rank() == 1) return;
    EXPECT_EQ(Message(status), "lost rank 1: it sent 8 bytes, and there is room for 4");
    EXPECT_EQ(AllGather(group, 0).status(), status);
  });
}

TEST(ProcessGroup, FormsAmongStrangersAndThenClosesItsPorts) {
  std::vector<std::unique_ptr<TcpProcessGroup>> groups;
  std::vector<transport::GateAddress> addresses;
  std::vector<transport::Descriptor> strangers;
  for (int rank = 0; rank < 2; ++rank) {
    groups.push_back(TcpProcessGroup::Listen(rank, 2, "127.0.0.1").value());
    addresses.push_back(groups.back()->address());
    const Address port = Address::Parse(addresses.back().address).value();
    for (int i = 0; i < 150; ++i) strangers.push_back(transport::ConnectTcp(port).value());
  }
  const auto impostor = TcpProcessGroup::Listen(1, 2, "127.0.0.1").value();
  const transport::GateAddress guessed[] = {{addresses[0].address, addresses[1].secret}, {}};
  EXPECT_THAT(
      std::string(Message(impostor->Connect(guessed))),
      testing::StartsWith("cannot connect to rank 0: the listener did not accept the secret"));

  OnEachRank(groups, [&](TcpProcessGroup& group) {
    ASSERT_EQ(group.Connect(addresses), absl::OkStatus());
    EXPECT_THAT(AllGather(group, group.rank()).value(), testing::ElementsAre(0, 1));
  });
  for (const auto& stranger : strangers) EXPECT_EQ(transport::BytesUntilClosed(stranger), 0);
  EXPECT_FALSE(transport::ConnectTcp(Address::Parse(addresses[0].address).value()).ok());
}

TEST(ProcessGroup, NamesARankThatIsGoneOrSilent) {
  for (const bool gone : {true, false}) {
    auto groups = TcpProcessGroup::InOneProcess(2).value();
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
