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
};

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

  // out[i] += Σ topk_weights[i][k] × outputs[output_rows[i][k]], in the order of k.
  virtual void AddExpertOutputs(Bf16TensorView outputs, const TopK& topk, TensorView out) = 0;

  // Fills the one buffer of `packed` with a record for each token, choosing its physical experts.
  //   node_counts: [top_k + 1]. Entry n counts the tokens whose experts are on n nodes, and entry 0
  //                counts how many of those nodes were not this rank's.
  virtual void PackTokens(const DispatchFormat& format, TensorView in, const TopK& topk,
                          const ExpertMap& map, const PeerBuffers& packed,
                          uint32_t* node_counts) = 0;

  // Refills `send` from `from`. A token goes once to each peer through which one of its experts'
  // ranks is reached. On a CPU, another thread may call this while the device works.
  //   peer_of_rank: [ranks], with -1 for a rank that this all-to-all does not reach
  //   sent:         [send.peers], counts the records
  virtual void ForwardTokens(const DispatchFormat& format, const PeerBuffers& from,
                             const int32_t* peer_of_rank, const PeerBuffers& send,
                             uint32_t* sent) = 0;

  // Sorts the received tokens by this rank's physical experts, notes each row's source, and adds
  // the number of rows to `*received`.
  virtual void UnpackTokens(const DispatchFormat& format, const PeerBuffers& recv,
                            const ExpertBatch& sorted, TokenSource* sources,
                            uint32_t* received) = 0;

  // Refills `send`, which has a buffer for each rank, with the outputs for that rank's tokens.
  virtual void PackOutputs(const DispatchFormat& format, const ExpertBatch& sorted,
                           const TokenSource* sources, const PeerBuffers& send) = 0;

  // Sets `outputs` and `topk.output_rows` for AddExpertOutputs.
  //   outputs: [tokens × top_k, hidden_size]
  virtual void UnpackOutputs(const DispatchFormat& format, const PeerBuffers& recv,
                             const TopK& topk, Bf16TensorView outputs) = 0;

 protected:
  ~MoeOps() = default;
};

}  // namespace tandem::kernels
