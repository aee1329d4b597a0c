#include "tools/planner/unit.h"

namespace tandem::planner {
namespace {

double WeightBytes(const Unit& unit) {
  const ModelShape& model = unit.setup->model;
  const int mtp = unit.draft_tokens > 0 ? 1 : 0;
  const int moe_layers = model.moe_layers > 0 ? model.moe_layers + mtp : 0;
  const double in_layers =
      (model.layers + mtp) * model.Attention().weights +
      (model.layers + mtp - moe_layers) * model.Mlp(model.intermediate_size).weights +
      moe_layers * (model.RouterAndSharedExperts().weights +
                    unit.ExpertsPerRank() * model.Mlp(model.moe_intermediate_size).weights);
  const double in_embeddings = (model.tied_embeddings ? 1 : 2) * model.LmHeadWeights() +
                               mtp * 2.0 * model.hidden_size * model.hidden_size;
  return (in_layers * model.weight_bytes + in_embeddings * model.LmHeadWeightBytes()) /
         unit.tp_size();
}

// The forward pass keeps its activations in FP32, and the experts' activations in BF16.
double WorkspaceBytes(const Unit& unit, int tokens) {
  constexpr int kMaxSampledTokens = 512;
  const ModelShape& model = unit.setup->model;
  const double in_heads = 1.0 * model.heads * (model.qk_nope_dim + model.rope_dim + model.v_dim) +
                          model.q_lora_rank + model.KvBytes(/*fp8=*/false) / 2;
  const double row = 4 * (3.0 * model.hidden_size + in_heads / unit.tp_size()) +
                     2.0 * model.top_k * model.hidden_size;
  return (unit.overlap ? 2 : 1) * row * tokens +
         4.0 * std::min(tokens, kMaxSampledTokens) * model.vocab_size;
}

// The all-to-all buffers for the worst-case routing (see docs/units.md), plus one layer's experts
// while they are being rebalanced.
double AllToAllBufferBytes(const Unit& unit, int tokens) {
  if (!unit.expert_parallel()) return 0;
  const ModelShape& model = unit.setup->model;
  const int bytes_per_value = (unit.overlap ? 10 : 6) + (unit.setup->hardware.gpu ? 3 : 0);
  return 1.0 * unit.ranks * tokens * std::min(model.top_k, unit.ExpertsPerRank()) *
             model.hidden_size * bytes_per_value +
         unit.ExpertsPerRank() * model.Mlp(model.moe_intermediate_size).weights *
             model.weight_bytes;
}

}  // namespace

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

Memory Unit::MemoryFor(int tokens) const {
  const Hardware& hardware = setup->hardware;
  Memory memory{WeightBytes(*this),
                WorkspaceBytes(*this, tokens) + AllToAllBufferBytes(*this, tokens)};
  memory.kv =
      hardware.memory_bytes * hardware.assume.usable_memory.value - memory.weights - memory.buffers;
  return memory;
}

}  // namespace tandem::planner
