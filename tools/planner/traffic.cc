#include "tools/planner/traffic.h"

#include <cmath>

#include "engine/unit/layout.h"

namespace tandem::planner {
namespace {

// The expected number of `places` that get at least one of `draws` uniform random draws.
double ExpectedDistinct(double places, int draws) {
  return places * (1 - std::pow(1 - 1 / places, draws));
}

// The expected number of nodes that hold one of a token's expert groups, if each node holds equally
// many whole groups.
double NodesOfGroups(int nodes, int groups, int chosen) {
  double missed = 1;
  for (int i = 0; i < chosen; ++i) {
    missed *= std::max(0.0, (groups - 1.0 * groups / nodes - i) / (groups - i));
  }
  return nodes * (1 - missed);
}

double LinkSeconds(const Hardware& hardware, const LinkBytes& bytes) {
  const double in_node = bytes.in_node > 0 ? bytes.in_node / hardware.node_bandwidth : 0;
  const double across = bytes.across > 0 ? bytes.across / hardware.network_bandwidth : 0;
  return std::max(in_node, across) / hardware.assume.network.value;
}

// A hierarchical all-reduce: a ring within each node, then rings of the shards across the nodes.
LinkBytes AllReduceBytes(const Unit& unit) {
  const double row = 2.0 * unit.setup->model.hidden_size;
  const auto ring = [](double members) { return 2 * (members - 1) / members; };
  return {2 * row * ring(unit.ranks_in_node()),
          2 * row * ring(unit.nodes()) / unit.ranks_in_node()};
}

}  // namespace

LinkBytes AllToAllBytes(const Unit& unit) {
  const ModelShape& model = unit.setup->model;
  // FP8 has a scale of 4 bytes for each 128 values.
  const double token_bytes = model.hidden_size * (unit.setup->fp8_dispatch ? 1 + 4.0 / 128 : 2);
  const double output_bytes = 2.0 * model.hidden_size;
  const double outputs = output_bytes * model.top_k;
  const double ranks = unit.ranks;
  const double near = unit.ranks_in_node();
  const double far_share = (ranks - near) / ranks;
  // A token goes once to each rank that has one of its experts.
  const double dispatched = ExpectedDistinct(ranks, model.top_k) * token_bytes;
  if (!unit.prefill) {
    return {(dispatched + outputs) * (near - 1) / ranks, (dispatched + outputs) * far_share};
  }
  // In prefill, it crosses the network once for each node and is forwarded within the node. Its
  // record also has a header, and the ids and weights of its experts.
  const double record_bytes = token_bytes + 16 + 12 * model.top_k;
  const int all_groups = model.routing().sum_groups();
  if (all_groups % unit.nodes() != 0) {
    return {dispatched * (near - 1) / near + outputs * (near - 1) / ranks,
            (ExpectedDistinct(unit.nodes(), model.top_k) * record_bytes + outputs) * far_share};
  }
  // With whole groups on each node, the outputs are summed there, and one row for each group
  // crosses back.
  const bool limited = model.topk_groups < model.expert_groups;
  const int best_groups = std::min(model.topk_groups, model.top_k);
  const double groups = engine::GroupsPerToken(model.routing());
  const double nodes = limited ? NodesOfGroups(unit.nodes(), all_groups, best_groups)
                               : ExpectedDistinct(unit.nodes(), model.top_k);
  return {(dispatched + outputs) * (near - 1) / near,
          (nodes * record_bytes + groups * output_bytes) * far_share};
}

double LayerCommunicationSeconds(const Unit& unit, double tokens) {
  return tokens * LinkSeconds(unit.setup->hardware,
                              unit.expert_parallel() ? AllToAllBytes(unit) : AllReduceBytes(unit));
}

double ContextExchangeSeconds(const Unit& unit, double tokens) {
  const double part = tokens * unit.KvBytes() / unit.ranks;
  return LinkSeconds(unit.setup->hardware, {part * (unit.ranks_in_node() - 1),
                                            part * (unit.ranks - unit.ranks_in_node())});
}

double KvTransferSeconds(const Unit& unit, double tokens) {
  const Hardware& hardware = unit.setup->hardware;
  // Without a network, both pools are on one machine, and KV is copied through its memory.
  const double bandwidth =
      hardware.network_bandwidth > 0 ? hardware.network_bandwidth : hardware.memory_bandwidth;
  return tokens * unit.KvBytes() / (bandwidth * hardware.assume.network.value);
}

AllToAll AllToAllRule(const ModelShape& model, double tokens, bool fp8_dispatch, double bandwidth) {
  const double experts =
      model.top_k + 1.0 * model.shared_intermediate_size / model.moe_intermediate_size;
  const double seconds = tokens * experts * model.hidden_size * (fp8_dispatch ? 3 : 4) / bandwidth;
  return {seconds, 2 * seconds * model.layers};
}

}  // namespace tandem::planner
