// Units with seeded layouts and loads, with a thread for each rank.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <random>
#include <thread>

#include "kernels/check/cases.h"
#include "kernels/reference/reference_device.h"
#include "tests/ep/scaling_experts.h"
#include "transport/ep/tcp_process_group.h"

namespace tandem::ep {

// Calls body(group, device) on each rank. With `gpu`, that is rank 0's device.
template <typename Body>
void OnEachRank(int ranks, kernels::Device* gpu, Body body) {
  const auto groups = TcpProcessGroup::InOneProcess(ranks).value();
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (const auto& group : groups) {
    threads.emplace_back([&] {
      if (gpu != nullptr && group->rank() == 0) return body(*group, *gpu);
      // The GPU asks whether all ranks can use NCCL.
      if (gpu != nullptr) AllGather(*group, 1).IgnoreError();
      body(*group, *kernels::MakeReferenceDevice(1));
    });
  }
}

// Runs one step of a seeded layout and load, checks its results, and returns its extra rounds.
inline uint64_t CheckSeededExchange(uint32_t seed, kernels::Device* gpu = nullptr) {
  using kernels::check::RelativeError;
  using kernels::check::ToHost;
  constexpr int kMaxTokens = 40;
  std::mt19937 random(seed);
  const auto one_of = [&](std::initializer_list<int> values) {
    return values.begin()[random() % values.size()];
  };
  const int nodes = one_of({1, 2, 3, 4});
  const int per_node = one_of({1, 2});
  const int ranks = nodes * per_node;
  const int groups = one_of({1, 4, 12});
  const kernels::RoutingConfig routing{24, one_of({1, 4, 6}), groups, std::min(groups, 3)};
  const int hot_experts = one_of({0, 2, 6});
  const int hidden_size = one_of({8, 72});
  const bool by_node = one_of({0, 1, 1}) == 1;
  std::atomic<uint64_t> extra_rounds = 0;
  OnEachRank(ranks, gpu, [&](ProcessGroup& group, kernels::Device& device) {
    const ScalingExperts layer(device, routing, hidden_size);
    const auto dispatcher = OpenDispatcher(
        device, group, {layer.Shape(kMaxTokens, ranks), 1, 2, per_node, by_node, false, 0});
    const auto alone = OpenLocalDispatcher(device, layer.Shape(kMaxTokens, 1)).value();
    const auto route = [&](int i) {
      const uint32_t own_seed = 100 * seed + 2 * group.rank() + i;
      return layer.Route((own_seed + group.rank()) % 3 != 1 ? kMaxTokens : own_seed % 7, own_seed,
                         hot_experts);
    };
    const std::vector batches = {route(0), route(1)};
    dispatcher->BeginStep(ranks * kMaxTokens, kMaxTokens);
    layer.Run(*dispatcher, batches, group.rank() * routing.num_experts / ranks);
    dispatcher->EndStep();
    EXPECT_TRUE(device.stream().Synchronize().ok());
    extra_rounds += dispatcher->CollectStep().value().extra_rounds;
    for (int i = 0; i < 2; ++i) {
      const MoeLayer::Batch again = route(i);
      if (again.in.rows == 0) continue;
      EXPECT_LT(RelativeError(ToHost(device, batches[i].out), layer.Expected(again)), 0.01) << seed;
      if (gpu != nullptr) continue;
      layer.Run(*alone, {again}, 0);
      EXPECT_EQ(ToHost(device, batches[i].out), ToHost(device, again.out)) << seed;
    }
  });
  return extra_rounds;
}

}  // namespace tandem::ep
