// What it costs the router to place a prompt of 8,000 tokens among 1,000 prefill ranks.
#include <benchmark/benchmark.h>

#include <random>

#include "server/lifecycle/offline_router.h"

namespace tandem::server {
namespace {

constexpr int kRanks = 1000;
constexpr int kPromptTokens = 8000;
constexpr int kPromptsOnARank = 16;

cluster::Sequence PromptOf(int seed, int shared) {
  cluster::Sequence sequence;
  sequence.mutable_tokens()->Resize(shared, -1);
  sequence.mutable_tokens()->Resize(kPromptTokens, seed);
  sequence.set_prompt_length(kPromptTokens);
  return sequence;
}

// All prompts begin with `shared` tokens, which all ranks hold, and one rank holds the rest.
void PlaceAndRelease(benchmark::State& state) {
  const int unit_size = static_cast<int>(state.range(0));
  const int shared = static_cast<int>(state.range(1));
  OfflineRouter routing(0, kPromptTokens);
  std::vector<cluster::Sequence> prompts;
  for (int unit = 0; unit < kRanks / unit_size; ++unit) {
    cluster::Hello hello;
    hello.set_protocol_version(cluster::PROTOCOL_VERSION);
    hello.set_worker_id(std::to_string(unit));
    hello.set_pool(cluster::POOL_PREFILL);
    hello.set_ranks(unit_size);
    hello.set_max_positions(kPromptTokens);
    hello.set_kv_pages_per_rank(1 << 14);
    hello.set_prefix_cache(true);
    TANDEM_CHECK(routing.Add(WorkerKey(unit), hello, {}).ok());
    for (int i = 0; i < unit_size * kPromptsOnARank; ++i) {
      prompts.push_back(PromptOf(static_cast<int>(prompts.size()), shared));
      cluster::KvEvents events;
      events.set_rank(i % unit_size);
      for (const PageTag tag : PrefillDemand(prompts.back(), 1).tags)
        events.add_gained(static_cast<uint64_t>(tag));
      routing.OnKvEvents(WorkerKey(unit), events);
    }
  }
  std::mt19937 random(1);
  for ([[maybe_unused]] auto _ : state) {
    const cluster::Sequence& prompt = prompts[random() % prompts.size()];
    routing.Release(routing.Place(PrefillDemand(prompt, kPromptTokens), {}, {}));
  }
}
BENCHMARK(PlaceAndRelease)
    ->ArgNames({"unit", "shared"})
    ->ArgsProduct({{1, 25}, {0, 4000, 7936}})
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tandem::server
