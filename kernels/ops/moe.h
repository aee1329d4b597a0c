// A mixture of experts (MoE): routing, the experts' grouped GEMMs, and the packing of tokens for an
// all-to-all. The all-to-all itself is in transport/ep/.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/dispatch_format.h"
#include "kernels/ops/linear.h"
#include "kernels/routing.h"

namespace tandem::kernels {

// Each token's experts, best first. All three are [tokens, top_k], and may have more rows.
struct TopK {
  TensorViewOf<int32_t> topk_ids;
  TensorView topk_weights;
  // The row that holds each choice's output, for AddExpertOutputs.
  TensorViewOf<int32_t> output_rows;
  // RoutingConfig::experts_per_sum_group.
  int experts_per_group = 1;
};

// What AddExpertOutputs adds.
struct ExpertOutputs {
  // [?, hidden_size]. TopK::output_rows are indices into it.
  Bf16TensorView rows;
  // Whether the rows are the groups' sums already. A group's sum is then in the place of the first
  // of the token's choices in that group.
  bool summed = false;
  // If not null, only the tokens of this header's round are added.
  const BufferHeader* round = nullptr;
};

// The outputs in the receive buffers of a combine, as IndexOutputs numbers them. To make every
// record begin on a row, the rows are only 16 bytes apart.
inline Bf16TensorView OutputsIn(const PeerBuffers& recv, int hidden_size) {
  return {reinterpret_cast<uint16_t*>(recv.data), 0, hidden_size, 8};
}

// Tokens sorted by expert. Expert e has the rows from offsets[e] to offsets[e + 1].
struct ExpertBatch {
  // [at least offsets.back(), hidden_size]
  Bf16TensorView tokens;
  // [experts + 1]
  std::span<int32_t> offsets;
};

// No operation makes the host wait for a count. Counters are in device memory, and wrap around.
class MoeOps {
 public:
  // Sets topk_ids and topk_weights.
  //   router_logits:   [tokens, num_experts]
  //   correction_bias: [num_experts], or null. It counts for the choice, but not for the weights.
  virtual void SelectExperts(TensorView router_logits, const float* correction_bias,
                             const RoutingConfig& config, const TopK& topk) = 0;

  // Copies each token, rounded to BF16, to each of its experts, and sets `topk.output_rows`.
  virtual void SortByExpert(TensorView in, const TopK& topk, const ExpertBatch& sorted) = 0;

  // Replaces each row with its expert's output. The experts have one shape and one format.
  virtual void RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted) = 0;

  // For each expert group that token i has chosen from, in the order of their first choices:
  //   out[i] += BF16(Σ topk_weights[i][k] × outputs[output_rows[i][k]]), over the group's k in
  //   order
  // A group's sum is rounded, so that it has the same bits if another node computes and sends it.
  // A group with only one of the token's experts is not rounded, since that output travels as it
  // is.
  virtual void AddExpertOutputs(const ExpertOutputs& outputs, const TopK& topk, TensorView out) = 0;

  // Fills the one buffer of `packed` with a record for each token, choosing its physical experts.
  // They are all in one round.
  //   node_counts: [top_k + 1]. Entry n counts the tokens whose experts are on n nodes, and entry 0
  //                counts how many of those nodes were not this rank's.
  virtual void PackTokens(const DispatchFormat& format, TensorView in, const TopK& topk,
                          const ExpertMap& map, const PeerBuffers& packed,
                          uint32_t* node_counts) = 0;

  // Limits the round of `packed` to a run of tokens within `limits`, which allow any one token. The
  // run begins at the first token, or else where the last round has ended.
  virtual void TakeRound(const DispatchFormat& format, const RoundLimits& limits, bool first_round,
                         const PeerBuffers& packed) = 0;

  // Refills `send` from the round of `from`. A token goes once to each peer through which one of
  // its experts' ranks is reached. On a CPU, another thread may call this while the device works.
  //   peer_of_rank: [ranks], with -1 for a rank that this all-to-all does not reach
  //   sent:         [send.peers], counts the records
  virtual void ForwardTokens(const DispatchFormat& format, const PeerBuffers& from,
                             const int32_t* peer_of_rank, const PeerBuffers& send,
                             uint32_t* sent) = 0;

  // Sorts the received tokens by this rank's physical experts, notes each row's source, and adds
  // the number of rows to `*received`. Sets `*more` to whether any rank needs another round.
  virtual void UnpackTokens(const DispatchFormat& format, const PeerBuffers& recv,
                            const ExpertBatch& sorted, TokenSource* sources, uint32_t* received,
                            int32_t* more) = 0;

  // Refills `send` with the outputs, each for the peer that its source names.
  virtual void PackOutputs(const DispatchFormat& format, const ExpertBatch& sorted,
                           const TokenSource* sources, const PeerBuffers& send) = 0;

  // Sets each received record's entry of `table` to its row in OutputsIn(recv). On a CPU, another
  // thread may call this and the next while the device works.
  virtual void IndexOutputs(const PeerBuffers& recv, int32_t* table) = 0;

  // Refills `send` with the sums of this node's expert groups, as AddExpertOutputs defines them,
  // for the tokens that this rank has forwarded. Both have a buffer for each node.
  virtual void SumGroups(const DispatchFormat& format, const PeerBuffers& forwarded,
                         Bf16TensorView outputs, const int32_t* table, const PeerBuffers& send) = 0;

 protected:
  ~MoeOps() = default;
};

}  // namespace tandem::kernels
