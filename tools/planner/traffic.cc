#include "tools/planner/traffic.h"

#include <cmath>

namespace tandem::planner {
namespace {

// The bytes that one rank sends for one token in one layer, within its node and to other nodes.
struct LinkBytes {
  double in_node = 0;
  double across = 0;
};

// The expected number of `places` that get at least one of `draws` uniform random draws.
double ExpectedDistinct(double places, int draws) {
  return places * (1 - std::pow(1 - 1 / places, draws));
}

// Dispatch sends a token's hidden state once to each rank that has one of its experts. Combine
// sends each expert's output straight back.
LinkBytes AllToAllBytes(const Unit& unit) {
  const ModelShape& model = unit.setup->model;
  // FP8 has a scale of 4 bytes for each 128 values.
  const double token_bytes = model.hidden_size * (unit.setup->fp8_dispatch ? 1 + 4.0 / 128 : 2);
  const double outputs = 2.0 * model.hidden_size * model.top_k;
  const double ranks = unit.ranks;
  const double near = unit.ranks_in_node();
  const double dispatched = ExpectedDistinct(ranks, model.top_k) * token_bytes;
  if (!unit.prefill) {
    return {(dispatched + outputs) * (near - 1) / ranks,
            (dispatched + outputs) * (ranks - near) / ranks};
  }
  // In prefill, a token crosses the network once for each node and is forwarded within the node.
  double nodes = ExpectedDistinct(unit.nodes(), model.top_k);
  if (model.expert_groups % unit.nodes() == 0) nodes = std::min<double>(nodes, model.topk_groups);
  return {dispatched * (near - 1) / near + outputs * (near - 1) / ranks,
          (nodes * token_bytes + outputs) * (ranks - near) / ranks};
}

// A hierarchical all-reduce: a ring within each node, then rings of the shards across the nodes.
LinkBytes AllReduceBytes(const Unit& unit) {
  const double row = 2.0 * unit.setup->model.hidden_size;
  const auto ring = [](double members) { return 2 * (members - 1) / members; };
  return {2 * row * ring(unit.ranks_in_node()),
          2 * row * ring(unit.nodes()) / unit.ranks_in_node()};
}

}  // namespace

double LayerCommunicationSeconds(const Unit& unit, double tokens) {
  const Hardware& hardware = unit.setup->hardware;
  const LinkBytes bytes = unit.expert_parallel() ? AllToAllBytes(unit) : AllReduceBytes(unit);
  const double in_node = bytes.in_node > 0 ? bytes.in_node / hardware.node_bandwidth : 0;
  const double across = bytes.across > 0 ? bytes.across / hardware.network_bandwidth : 0;
  return tokens * std::max(in_node, across) / hardware.assume.network.value;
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
