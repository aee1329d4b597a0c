#include "engine/memory_plan.h"

#include <algorithm>

#include "engine/unit/context_exchange.h"
#include "engine/unit/layout.h"
#include "kernels/scratch_limits.h"
#include "scheduler/rebalance.h"

namespace tandem::engine {
namespace {

// What the MoE layers of one rank work with.
struct ExpertSizes {
  int slots = 0;
  int micro_batches = 1;
  // The most rows that its experts get at a time.
  double rows = 0;
  // The part of those rows that lies in the layers' scratch memory, and all other buffers.
  double in_scratch = 0;
  double buffers = 0;
};

ExpertSizes ExpertSizesOf(const ModelShape& model, const RankSettings& rank) {
  if (model.moe_layers == 0) return {};
  if (!NeedsAllToAll(rank.unit, rank.ranks)) {
    const double rows = 1.0 * rank.max_step_tokens * model.top_k;
    return {.slots = model.experts, .rows = rows, .buffers = 2 * rows * model.hidden_size};
  }
  const ep::AllToAllOptions options =
      ExchangeOptionsOf(rank.unit, rank.ranks, {model.routing(), model.hidden_size},
                        rank.max_step_tokens, rank.on_gpu);
  const auto layout = ep::ExchangeLayout::For(options, 0, rank.ranks);
  return {options.shape.local_experts, options.micro_batches,
          static_cast<double>(layout.max_rows()), static_cast<double>(layout.workspace_bytes()),
          static_cast<double>(layout.buffer_bytes())};
}

int SpareExperts(const ModelShape& model, const RankSettings& rank) {
  if (model.moe_layers == 0 || rank.ranks == 1 || rank.unit.rebalance_steps == 0) return 0;
  return SpareSlots(ExpertLayoutOf(rank.unit, rank.ranks, model.routing()));
}

double QueryWidth(const ModelShape& model) {
  return 1.0 * model.heads * (model.qk_nope_dim + model.rope_dim);
}

// Activations are FP32.
double ActivationBytes(const ModelShape& model, const RankSettings& rank,
                       const ExpertSizes& experts) {
  const double tokens = rank.max_step_tokens;
  const bool mla = model.kv_lora_rank > 0;
  const double kv = mla ? model.kv_lora_rank + model.rope_dim : 2 * model.kv_heads * model.v_dim;
  const double in_attention =
      model.q_lora_rank + QueryWidth(model) + kv + model.heads * model.v_dim;
  const double scratch =
      4 * tokens * std::max(in_attention, rank.mtp ? 2.0 * model.hidden_size : 0);
  // The residual stream, its norm, the output, RoPE's table, and the router's logits and choices.
  const double in_micro_batch = 3.0 * model.hidden_size + (mla ? model.rope_dim : model.v_dim) +
                                model.experts + 3 * model.top_k;
  const double sampled =
      std::min<double>(tokens, rank.on_gpu ? kernels::kGpuSampleRows : kernels::kCpuSampleRows);
  return std::max(scratch, experts.in_scratch) +
         4 * (experts.micro_batches * tokens * in_micro_batch + sampled * model.vocab_size);
}

// The widest input of a dense GEMM, and the widest inner layer of a dense MLP.
double WidestInput(const ModelShape& model, const RankSettings& rank) {
  return std::max({(rank.mtp ? 2 : 1) * model.hidden_size, model.heads * model.v_dim,
                   model.intermediate_size, model.shared_intermediate_size});
}
double WidestMlp(const ModelShape& model) {
  return std::max(model.intermediate_size, model.shared_intermediate_size);
}

// A CPU packs the input of each GEMM, in at most 4 bytes a value, and keeps a quarter in reserve.
double CpuScratchBytes(const ModelShape& model, const RankSettings& rank, double expert_rows) {
  const double tokens = rank.max_step_tokens;
  return 5 * (std::max(tokens * WidestInput(model, rank), expert_rows * model.hidden_size) +
              std::max(tokens * WidestMlp(model), expert_rows * model.moe_intermediate_size));
}

// The pages of the longest sequence that the rank can hold.
int MaxContextPages(const ModelShape& model, const RankSettings& rank) {
  double pages = PagesFor(model.max_positions);
  if (rank.kv_memory) {
    const double page_bytes = model.KvBytes(rank.fp8_kv) * kPageTokens * model.layers;
    pages = std::min(pages, static_cast<double>(*rank.kv_memory) / page_bytes);
  }
  return static_cast<int>(pages);
}

// MLA's absorbed form, in BF16.
double GpuAbsorbedBytes(const ModelShape& model, const RankSettings& rank) {
  if (model.kv_lora_rank == 0) return 0;
  const double rows = rank.unit.by_node ? std::min(rank.max_step_tokens, kernels::kGpuAbsorbedRows)
                                        : rank.max_step_tokens;
  return 2 * rows * model.heads * (model.qk_nope_dim + model.rope_dim + 2 * model.kv_lora_rank);
}

// MLA's expanded form: the context's latents, and some heads' keys and values both as rows and as
// pages.
double GpuExpandedBytes(const ModelShape& model, const RankSettings& rank) {
  if (model.kv_lora_rank == 0 || !rank.unit.by_node) return 0;
  const double tokens = 1.0 * MaxContextPages(model, rank) * kPageTokens;
  const double head = 2 * tokens * (model.qk_nope_dim + model.rope_dim + model.v_dim);
  return 2 * tokens * (model.kv_lora_rank + model.rope_dim) +
         2 * std::clamp<double>(kernels::kGpuExpandedBytes, head, model.heads * head);
}

double GpuScratchBytes(const ModelShape& model, const RankSettings& rank, double expert_rows) {
  const double rows = std::min(rank.max_step_tokens, kernels::kGpuGemmRows);
  const double input = rows * WidestInput(model, rank);
  // An FP8 GEMM takes its input in FP8, with a scale for each block.
  const double quantized =
      model.weight_bytes == 1 ? std::max(input, expert_rows * model.hidden_size) * 33 / 32 : 0;
  // The gate, the up projection and their product, in BF16.
  const double inner =
      6 * std::max(rows * WidestMlp(model), expert_rows * model.moe_intermediate_size);
  // cuBLASLt writes whole buckets of rows, so its output may have to be copied.
  const double padded =
      4 * std::max(rows * std::max<double>(QueryWidth(model), model.hidden_size),
                   std::min<double>(rows, kernels::kGpuSampleRows) * model.vocab_size);
  const double bytes = 2 * input + quantized + inner + padded + GpuAbsorbedBytes(model, rank);
  // Attention's partial results, the sampler's state, tables, and each piece's slack.
  constexpr double kMinSmallPieces = 4 << 20;
  constexpr double kMaxSmallPieces = 256 << 20;
  return bytes + std::clamp(bytes, kMinSmallPieces, kMaxSmallPieces);
}

}  // namespace

int ContextExchangePages(const ModelShape& model, const RankSettings& rank) {
  const CacheSize& cache = model.Cache(rank.fp8_kv);
  if (!rank.unit.by_node || rank.ranks == 1 || cache.sequence_bytes > 0) return 0;
  if (rank.unit.context_parallel == "off") return 0;
  return kernels::RoundUp(MaxContextPages(model, rank), rank.ranks);
}

MemoryPlan PlanMemory(const ModelShape& model, const RankSettings& rank) {
  const ExpertSizes experts = ExpertSizesOf(model, rank);
  const int mtp = rank.mtp ? 1 : 0;
  const int moe_layers = model.moe_layers > 0 ? model.moe_layers + mtp : 0;
  const double expert = model.Mlp(model.moe_intermediate_size).weights * model.weight_bytes;
  const double layer_experts = experts.slots * expert;
  const double in_layers =
      (model.layers + mtp) * model.Attention().weights +
      (model.layers + mtp - moe_layers) * model.Mlp(model.intermediate_size).weights +
      moe_layers * model.RouterAndSharedExperts().weights;
  const double in_embeddings = (model.tied_embeddings ? 1 : 2) * model.LmHeadWeights() +
                               mtp * 2.0 * model.hidden_size * model.hidden_size;
  const auto block_bytes = static_cast<int>(model.KvBytes(rank.fp8_kv) * kPageTokens);
  return {.weights = in_layers * model.weight_bytes + in_embeddings * model.LmHeadWeightBytes() +
                     moe_layers * layer_experts,
          .routed_experts = moe_layers * layer_experts,
          .activations = ActivationBytes(model, rank, experts),
          .expert_exchange = experts.buffers,
          .context_exchange = static_cast<double>(ContextExchange::MemoryBytes(
              {rank.ranks, ContextExchangePages(model, rank), block_bytes})),
          .rebalancing = SpareExperts(model, rank) * expert,
          .kernel_scratch = rank.on_gpu ? GpuScratchBytes(model, rank, experts.rows)
                                        : CpuScratchBytes(model, rank, experts.rows),
          .context_scratch = rank.on_gpu ? GpuExpandedBytes(model, rank) : 0};
}

}  // namespace tandem::engine
