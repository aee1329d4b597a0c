#include "engine/unit/prefill_unit.h"

#include <algorithm>

#include "engine/unit/layout.h"

namespace tandem::engine {
namespace {

// Roughly what a token sends in one MoE layer over the unit's slowest kind of link.
double ExchangedBytes(const ModelShape& model, const RankSettings& rank) {
  if (model.moe_layers == 0 || rank.ranks == 1) return 0;
  const ep::AllToAllOptions options =
      ExchangeOptionsOf(rank.unit, rank.ranks, {model.routing(), model.hidden_size},
                        rank.max_step_tokens, rank.on_gpu);
  const auto layout = ep::ExchangeLayout::For(options, 0, rank.ranks);
  const double peers = layout.dispatch[0].send.peers;
  const double outputs = layout.format.sum_on_node ? options.shape.groups_per_token : model.top_k;
  return (1 - 1 / peers) * (std::min(outputs, peers) * layout.format.token_bytes() +
                            outputs * layout.format.output_bytes());
}

scheduler::PrefillWork WorkOf(const ModelShape& model, const RankSettings& rank) {
  const double dense_layers = model.layers - model.moe_layers;
  return {.routed_flops =
              2.0 * model.moe_layers * model.top_k * model.Mlp(model.moe_intermediate_size).weights,
          .token_flops = 2 * (model.layers * model.Attention().weights +
                              dense_layers * model.Mlp(model.intermediate_size).weights +
                              model.moe_layers * model.RouterAndSharedExperts().weights),
          .pair_flops = model.layers * model.AttentionFlops(/*prefill=*/true),
          .expansion_flops = model.layers * model.KvExpansionFlops(),
          .kv_bytes = model.layers * model.KvBytes(rank.fp8_kv),
          .exchange_bytes = model.moe_layers * ExchangedBytes(model, rank),
          .eight_bit_weights = model.weight_bytes == 1};
}

scheduler::Overlap OverlapOf(const ModelShape& model, const RankSettings& rank) {
  if (model.moe_layers == 0 || MaxMicroBatches(rank.unit, rank.ranks) == 1) {
    return scheduler::Overlap::kOff;
  }
  return rank.unit.overlap == "on" ? scheduler::Overlap::kOn : scheduler::Overlap::kAuto;
}

}  // namespace

scheduler::PrefillUnit PrefillUnitOf(const ModelShape& model, const RankSettings& rank, int cores) {
  auto costs = scheduler::PrefillCosts::Estimate(WorkOf(model, rank), rank.on_gpu, cores);
  if (rank.unit.context_parallel == "on") costs.fetch = 0;
  return {.chunk_tokens = rank.max_step_tokens,
          .exchange_pages = ContextExchangePages(model, rank),
          .overlap = OverlapOf(model, rank),
          .costs = costs};
}

}  // namespace tandem::engine
