#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "transport/gloo_mesh.h"

namespace tandem::transport {
namespace {

template <typename Body>
void OnEachRank(const std::vector<std::unique_ptr<GlooMesh>>& meshes, Body body) {
  std::vector<std::jthread> threads;
  for (const auto& mesh : meshes) {
    if (mesh != nullptr) threads.emplace_back([&] { body(*mesh); });
  }
}

struct OwnedSwap : Swap {
  explicit OwnedSwap(const Swap& shape) : Swap(shape), memory(2 * out.bytes()) {
    in = out;
    out.data = memory.data();
    in.data = memory.data() + out.bytes();
  }
  std::vector<std::byte> memory;
};

TEST(Mesh, GathersInTheRanksOrderAtAnySize) {
  for (const int size : {1, 2, 3, 6, 7}) {
    std::vector<int> expected(size_t{2} * size);
    std::iota(expected.begin(), expected.end(), 0);
    OnEachRank(GlooMesh::InOneProcess(size).value(), [&](Mesh& mesh) {
      const int own[] = {2 * mesh.rank(), 2 * mesh.rank() + 1};
      EXPECT_EQ(GatherLists<int>(mesh, own).value(), expected);
    });
  }
}

TEST(Mesh, SwapsOnlyTheFilledPartsAmongEveryOtherRank) {
  const auto records = [](int from, int to) { return (from + 2 * to) % 5; };
  OnEachRank(GlooMesh::InOneProcess(6).value(), [&](Mesh& mesh) {
    const int rank = mesh.rank();
    OwnedSwap swap({.out = {3, 5, 16}, .first_rank = rank % 2, .rank_step = 2});
    std::fill_n(swap.out.data, swap.out.bytes(), std::byte(rank + 1));
    for (int bin = 0; bin < 3; ++bin) Filled(swap.out, bin) = records(rank, swap.Rank(bin));
    ASSERT_TRUE(mesh.Run(swap).ok());
    for (int bin = 0; bin < 3; ++bin) {
      const int count = records(swap.Rank(bin), rank);
      EXPECT_EQ(Filled(swap.in, bin), count);
      std::vector expected(size_t{16} * count, std::byte(swap.Rank(bin) + 1));
      expected.resize(size_t{16} * 5);
      EXPECT_THAT(expected, testing::ElementsAreArray(swap.in.Record(bin, 0), expected.size()));
    }
  });
}

TEST(Mesh, NamesARankThatIsGoneOrSilent) {
  for (const bool gone : {true, false}) {
    auto meshes = GlooMesh::InOneProcess(2).value();
    if (gone) meshes[1].reset();
    meshes[0]->SetPatience(std::chrono::seconds(1));
    const OwnedSwap swap({.out = {2, 1, 16}});
    Filled(swap.out, 0) = 1;
    EXPECT_THAT(std::string(Message(meshes[0]->Run(swap))), testing::StartsWith("lost rank 1: "));
    EXPECT_EQ(Filled(swap.in, 0), 0);
  }
}

}  // namespace
}  // namespace tandem::transport
