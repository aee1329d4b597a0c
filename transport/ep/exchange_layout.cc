#include "transport/ep/exchange_layout.h"

#include <algorithm>
#include <cmath>

namespace tandem::ep {
namespace {

// How much more than its even share of a rank's tokens a destination may get in one round.
constexpr double kLeastHeadroom = 1.5;

ExchangeLayout WithHeadroom(const AllToAllOptions& options, int rank, int ranks, double headroom) {
  const MoeShape& shape = options.shape;
  const int tokens = shape.max_tokens;
  const int nodes = options.by_node ? ranks / options.ranks_per_node : 1;
  const int node_size = ranks / nodes;
  const bool sum_on_node = nodes > 1 && shape.groups % nodes == 0;
  ExchangeLayout layout{
      .format = {rank, options.ranks_per_node, shape.local_experts, shape.top_k, shape.hidden_size,
                 options.fp8, sum_on_node, tokens, shape.experts_per_group},
      .micro_batches = options.micro_batches};

  // A token has `mean` rows for a destination if it is routed evenly, and never more than `most`.
  const auto limit = [&](double mean, int most) {
    const double room = std::ceil(headroom * mean * tokens / options.micro_batches);
    return static_cast<int>(std::clamp<double>(room, most, 1.0 * tokens * most));
  };
  const int rows = limit(1.0 * shape.top_k / ranks, layout.max_local_choices());
  layout.limits = {ranks, rows};
  layout.safe_tokens = rows / layout.max_local_choices();
  int tokens_per_node = std::min<int64_t>(tokens, int64_t{node_size} * rows);
  if (sum_on_node) {
    const int most = std::min(shape.top_k, shape.groups / nodes);
    layout.limits.sums_per_node = limit(shape.groups_per_token / nodes, most);
    layout.safe_tokens = std::min(layout.safe_tokens, layout.limits.sums_per_node / most);
    tokens_per_node = std::min(tokens_per_node, layout.limits.sums_per_node);
  }

  const auto across_nodes = [&](int records, int record_bytes) {
    return AllToAllBuffers{.send = {nodes, records, record_bytes},
                           .first_rank = rank % node_size,
                           .rank_step = node_size};
  };
  // A rank passes on what it has from its counterpart on each node.
  const auto within_node = [&](int records, int record_bytes) {
    return AllToAllBuffers{.send = {node_size, nodes * records, record_bytes},
                           .first_rank = rank - rank % node_size};
  };
  const int token_bytes = layout.format.token_bytes();
  const int output_bytes = layout.format.output_bytes();
  layout.packed = {1, tokens, token_bytes};
  if (nodes > 1) layout.dispatch.push_back(across_nodes(tokens_per_node, token_bytes));
  if (nodes == 1 || node_size > 1) {
    layout.dispatch.push_back(within_node(std::min(tokens, rows), token_bytes));
  }
  if (sum_on_node) {
    layout.combine = {within_node(rows, output_bytes),
                      across_nodes(layout.limits.sums_per_node, output_bytes)};
  } else {
    layout.combine = {{.send = {ranks, rows, output_bytes}}};
  }
  return layout;
}

}  // namespace

ExchangeLayout ExchangeLayout::For(const AllToAllOptions& options, int rank, int ranks) {
  double headroom = kLeastHeadroom;
  ExchangeLayout layout = WithHeadroom(options, rank, ranks, headroom);
  while (layout.safe_tokens < options.shape.max_tokens) {
    headroom *= 1.1;
    ExchangeLayout larger = WithHeadroom(options, rank, ranks, headroom);
    if (larger.workspace_bytes() + larger.buffer_bytes() > options.ample_bytes) break;
    layout = std::move(larger);
  }
  return layout;
}

int ExchangeLayout::max_local_choices() const {
  return std::min(format.top_k, format.experts_per_rank);
}

size_t ExchangeLayout::sum_table_entries() const {
  return format.sum_on_node ? dispatch[0].send.peers * output_table_entries() : 0;
}

uint64_t ExchangeLayout::buffer_bytes() const {
  const size_t tables = (output_table_entries() + sum_table_entries()) * sizeof(int32_t);
  return BufferBytes(Ops()) + max_rows() * sizeof(kernels::TokenSource) +
         micro_batches * (packed.bytes() + tables);
}

std::vector<AllToAllOp> ExchangeLayout::Ops() const {
  std::vector<AllToAllOp> ops;
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    for (const AllToAllBuffers& buffers : dispatch) ops.push_back({buffers, micro_batch});
    for (const AllToAllBuffers& buffers : combine) ops.push_back({buffers, micro_batch});
  }
  return ops;
}

}  // namespace tandem::ep
