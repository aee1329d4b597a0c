#include "tools/planner/unit.h"

namespace tandem::planner {

int Unit::ExpertsPerRank() const {
  const int experts = setup->model.experts;
  if (!expert_parallel()) return experts;
  return std::min(experts, (experts + setup->redundant_experts + ranks - 1) / ranks);
}

double Unit::LayerKvBytes() const {
  // With more tensor-parallel ranks than KV heads, several ranks hold the same head.
  return setup->model.KvBytes(setup->fp8_kv) / std::min(tp_size(), setup->model.kv_heads);
}

double Unit::KvBytes() const {
  return LayerKvBytes() * (setup->model.layers + (draft_tokens > 0 ? 1 : 0));
}

engine::RankSettings Unit::SettingsFor(int tokens) const {
  return {.max_step_tokens = tokens,
          .mtp = draft_tokens > 0,
          .on_gpu = setup->hardware.gpu,
          .fp8_kv = setup->fp8_kv,
          .ranks = dp_size(),
          .unit = {.ranks_per_node = ranks_in_node(),
                   .by_node = prefill && ranks % ranks_in_node() == 0,
                   .redundant_experts = setup->redundant_experts,
                   .overlap = overlap ? "on" : "off",
                   .context_parallel = setup->context_parallel,
                   .dispatch_dtype = setup->fp8_dispatch && expert_parallel() ? "fp8" : "bf16"}};
}

Memory Unit::MemoryFor(int tokens) const {
  const Hardware& hardware = setup->hardware;
  const engine::MemoryPlan plan = engine::PlanMemory(setup->model, SettingsFor(tokens));
  Memory memory{plan.weights / tp_size(), plan.buffers()};
  memory.kv =
      hardware.memory_bytes * hardware.assume.usable_memory.value - memory.weights - memory.buffers;
  return memory;
}

}  // namespace tandem::planner
