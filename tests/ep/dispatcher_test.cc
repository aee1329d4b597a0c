// The all-to-all dispatcher on CPUs, with a thread for each rank.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "kernels/reference/reference_device.h"
#include "tests/ep/moe_layer.h"
#include "transport/ep/tcp_process_group.h"

namespace tandem::ep {
namespace {

// Calls body(group, device, layer) on each rank of a unit.
template <typename Body>
void OnEachRankOfUnit(int ranks, Body body) {
  const auto groups = TcpProcessGroup::InOneProcess(ranks).value();
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (const auto& group : groups) {
    threads.emplace_back([&] {
      const auto device = kernels::MakeReferenceDevice(1);
      body(*group, *device, MoeLayer(*device, group->rank(), ranks));
    });
  }
}

TEST(AllToAllDispatcher, GivesTheSameBitsAsOneRank) {
  for (const bool by_node : {false, true}) {
    OnEachRankOfUnit(4, [&](ProcessGroup& group, kernels::Device& device, const MoeLayer& layer) {
      AllToAllOptions options = MoeLayer::Options();
      options.ranks_per_node = 2;
      options.by_node = by_node;
      const auto dispatcher = OpenDispatcher(device, group, options);
      // Rank 0 has no tokens in the first micro-batch.
      const int rank = group.rank();
      const std::vector batches = {layer.Route(3 * rank, rank), layer.Route(5, 10 + rank)};
      layer.QueueStep(*dispatcher, batches);
      ASSERT_TRUE(dispatcher->CollectStep().ok());
      EXPECT_EQ(kernels::check::ToHost(device, batches[0].out), layer.RunLocally(3 * rank, rank));
      EXPECT_EQ(kernels::check::ToHost(device, batches[1].out), layer.RunLocally(5, 10 + rank));
    });
  }
}

TEST(AllToAllDispatcher, CountsAndTracesTwoOutstandingStepsApart) {
  const std::string file = fmt::format("{}ep-trace-{}.json", testing::TempDir(), getpid());
  OnEachRankOfUnit(2, [&](ProcessGroup& group, kernels::Device& device, const MoeLayer& layer) {
    Trace trace = Trace::Open(group, file).value();
    const auto dispatcher = OpenDispatcher(device, group, MoeLayer::Options(), &trace);
    for (const int tokens : {4, 7}) layer.QueueStep(*dispatcher, {layer.Route(tokens, 1)});
    for (const int tokens : {4, 7}) {
      const DispatchStats stats = dispatcher->CollectStep().value();
      EXPECT_EQ(stats.tokens_by_nodes[1] + stats.tokens_by_nodes[2], tokens);
      // Each rank is a node, so a token is sent once for each other node that it needs.
      EXPECT_EQ(stats.rows_across_nodes, stats.other_nodes);
      EXPECT_EQ(stats.rows_within_node, 0);
      EXPECT_EQ(stats.received[0], 0);
      const std::vector<uint64_t> received = AllGather(group, stats.received[1]).value();
      EXPECT_EQ(received[0] + received[1], 2 * tokens * MoeLayer::kTopK);
    }
  });
  std::vector<std::string> names;
  for (const nlohmann::json& event : nlohmann::json::parse(std::ifstream(file))) {
    if (event["ph"] != "X") continue;
    EXPECT_GE(event["dur"], 0);
    if (event["pid"] == 2) names.push_back(event["name"]);
  }
  std::filesystem::remove(file);
  EXPECT_THAT(names, testing::ElementsAreArray({"dispatch A", "wait A", "experts A", "combine A",
                                                "wait A", "add A", "dispatch A", "wait A",
                                                "experts A", "combine A", "wait A", "add A"}));
}

TEST(AllToAllDispatcher, EndsTheStepAndNamesARankThatIsLost) {
  auto groups = TcpProcessGroup::InOneProcess(2).value();
  groups[1].reset();
  const auto device = kernels::MakeReferenceDevice(1);
  const MoeLayer layer(*device, 0, 2);
  const auto dispatcher = OpenDispatcher(*device, *groups[0], MoeLayer::Options());
  layer.QueueStep(*dispatcher, {layer.Route(3, 1)});
  EXPECT_THAT(std::string(Message(dispatcher->CollectStep().status())),
              testing::StartsWith("lost rank 1: "));
}

}  // namespace
}  // namespace tandem::ep
