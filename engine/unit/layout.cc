#include "engine/unit/layout.h"

#include <algorithm>
#include <cmath>

namespace tandem::engine {
namespace {

// A step that could overflow the buffers makes the host wait in each layer, which would cut
// decode's CUDA graph. So decode spends more on room for the worst routing.
constexpr uint64_t kAmplePrefillBytes = uint64_t{1} << 30;
constexpr uint64_t kAmpleDecodeBytes = uint64_t{8} << 30;

int RanksPerNode(const UnitOptions& options, int ranks) {
  return options.ranks_per_node == 0 ? ranks : std::min(options.ranks_per_node, ranks);
}

}  // namespace

double GroupsPerToken(const kernels::RoutingConfig& routing) {
  if (routing.topk_groups < routing.num_groups) return std::min(routing.topk_groups, routing.top_k);
  const double groups = routing.sum_groups();
  return groups * (1 - std::pow(1 - 1 / groups, routing.top_k));
}

bool NeedsAllToAll(const UnitOptions& options, int ranks) {
  return ranks > 1 || options.dispatch_dtype == "fp8" || options.overlap == "on" || options.tracing;
}

int MaxMicroBatches(const UnitOptions& options, int ranks) {
  return options.overlap == "on" || (options.overlap == "auto" && ranks > 1) ? 2 : 1;
}

scheduler::ExpertLayout ExpertLayoutOf(const UnitOptions& options, int ranks,
                                       const kernels::RoutingConfig& routing) {
  const int slots = kernels::CeilDiv(routing.num_experts + options.redundant_experts, ranks);
  const int nodes = options.by_node ? ranks / RanksPerNode(options, ranks) : 1;
  // A rank can hold only its node's experts, and needs none of them twice.
  const int groups = routing.sum_groups();
  const int reach = groups % nodes == 0 ? routing.num_experts / nodes : routing.num_experts;
  return {routing.num_experts, groups, ranks, nodes, std::min(slots, reach)};
}

ep::AllToAllOptions ExchangeOptionsOf(const UnitOptions& options, int ranks,
                                      const ExchangedModel& model, int max_step_tokens,
                                      bool on_gpu) {
  const kernels::RoutingConfig& routing = model.routing;
  return {.shape = {max_step_tokens, model.hidden_size, routing.top_k,
                    ExpertLayoutOf(options, ranks, routing).slots_per_rank, routing.sum_groups(),
                    routing.experts_per_sum_group(), GroupsPerToken(routing)},
          .moe_layers = model.moe_layers,
          .micro_batches = MaxMicroBatches(options, ranks),
          .ranks_per_node = RanksPerNode(options, ranks),
          .by_node = options.by_node,
          .fp8 = options.dispatch_dtype == "fp8" ||
                 (options.dispatch_dtype == "auto" && on_gpu && ranks > 1),
          .ample_bytes = options.ample_exchange_bytes.value_or(
              options.by_node ? kAmplePrefillBytes : kAmpleDecodeBytes)};
}

}  // namespace tandem::engine
