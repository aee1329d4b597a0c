// What it costs the router to place a prompt of 8,000 tokens among 1,000 prefill ranks, and
// an answer among 1,008 decode ranks.
#include <benchmark/benchmark.h>

#include <algorithm>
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

cluster::Hello HelloOf(int unit, cluster::Pool pool, int ranks) {
  cluster::Hello hello;
  hello.set_protocol_version(cluster::PROTOCOL_VERSION);
  hello.set_worker_id(std::to_string(unit));
  hello.set_pool(pool);
  hello.set_ranks(ranks);
  hello.set_max_positions(kPromptTokens);
  hello.set_kv_pages_per_rank(1 << 14);
  hello.set_prefix_cache(true);
  return hello;
}

// All prompts begin with `shared` tokens, which all ranks hold, and one rank holds the rest.
void PlaceAndRelease(benchmark::State& state) {
  const int unit_size = static_cast<int>(state.range(0));
  const int shared = static_cast<int>(state.range(1));
  OfflineRouter routing(0, kPromptTokens);
  std::vector<cluster::Sequence> prompts;
  for (int unit = 0; unit < kRanks / unit_size; ++unit) {
    const cluster::Hello hello = HelloOf(unit, cluster::POOL_PREFILL, unit_size);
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

// Each rank has 32 answers of up to 32,000 tokens, and one of all those is replaced at a time.
void PlaceAnAnswer(benchmark::State& state) {
  constexpr int kDecodeRanks = 1008;
  constexpr int kLongest = 32'000;
  const int unit_size = static_cast<int>(state.range(0));
  OfflineRouter routing(0, kLongest);
  for (int unit = 0; unit < kDecodeRanks / unit_size; ++unit) {
    cluster::Hello hello = HelloOf(unit, cluster::POOL_DECODE, unit_size);
    hello.set_max_positions(kLongest);
    hello.set_max_batch(64);
    TANDEM_CHECK(routing.Add(WorkerKey(unit), hello, {}).ok());
  }
  std::mt19937 random(1);
  const auto place = [&] {
    const int length = 1 + static_cast<int>(random() % kLongest);
    return routing.Place({cluster::POOL_DECODE, length, length}, {}, {});
  };
  std::vector<Placement> answers(32 * kDecodeRanks);
  std::ranges::generate(answers, place);
  for ([[maybe_unused]] auto _ : state) {
    Placement& answer = answers[random() % answers.size()];
    routing.Release(answer);
    answer = place();
  }
}
BENCHMARK(PlaceAnAnswer)->ArgName("unit")->Arg(1)->Arg(144)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tandem::server
