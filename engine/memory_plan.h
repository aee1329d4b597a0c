// The memory that one rank needs, from a model's sizes alone. A worker is refused by this plan, and
// `tandem plan` reports it.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/config/model_shape.h"
#include "engine/unit/options.h"

namespace tandem::engine {

struct RankSettings {
  int max_step_tokens = 0;
  // Whether the MTP layer is loaded.
  bool mtp = false;
  bool on_gpu = false;
  bool fp8_kv = false;
  // The size of the KV cache, if it is given.
  std::optional<uint64_t> kv_memory;
  int ranks = 1;
  // Its group is not read. With `by_node`, the rank is one of prefill.
  UnitOptions unit;
};

// In bytes. The KV cache gets what is left.
struct MemoryPlan {
  // What a worker allocates when it starts, beside its weights and its KV cache.
  double allocated() const {
    return activations + expert_exchange + context_exchange + rebalancing;
  }
  double buffers() const { return allocated() + kernel_scratch + context_scratch; }

  double weights = 0;
  // The part of the weights that is routed experts.
  double routed_experts = 0;
  double activations = 0;
  double expert_exchange = 0;
  double context_exchange = 0;
  // Room for experts that are on their way to this rank.
  double rebalancing = 0;
  // What the scratch memory of the device's operations grows to in the largest step, and what
  // attention adds to that for the longest context.
  double kernel_scratch = 0;
  double context_scratch = 0;
};

MemoryPlan PlanMemory(const ModelShape& model, const RankSettings& rank);

// The pages that a rank can pass on in one layer of a step with context parallelism: those of the
// longest prompt, rounded up to a multiple of the ranks. It is 0 if the rank spreads no prompts.
int ContextExchangePages(const ModelShape& model, const RankSettings& rank);

}  // namespace tandem::engine
