// How tokens reach their routed experts (dispatch), and how the outputs come back (combine).
#pragma once

#include <memory>

#include "kernels/device.h"

namespace tandem::ep {

inline constexpr int kMaxMicroBatches = 2;

// The sizes of a dispatcher's buffers.
struct MoeShape {
  // The most tokens in one micro-batch of one rank.
  int max_tokens = 0;
  int hidden_size = 0;
  int top_k = 0;
  // The physical experts on this rank, in each layer.
  int local_experts = 0;
  // RoutingConfig::sum_groups, the experts in each, and how many of them a token usually has.
  int groups = 1;
  int experts_per_group = 1;
  double groups_per_token = 1;
};

// An MoE layer makes these calls, for each micro-batch:
//
//   StartDispatch(...);
//   device.moe().RunExperts(experts, WaitDispatch(micro_batch));
//   StartCombine(micro_batch);
//   WaitCombine(micro_batch, out);
//
// Then it repeats the last three for as long as StartNextRound returns true.
//
// Other work may come between a start and its wait, but nothing of another micro-batch between
// WaitDispatch and StartCombine. The waits are the stream's: on a GPU the host does not block.
//
// A token is rounded alike wherever its expert is, and its outputs are summed in one order wherever
// that is done. So results depend neither on where the experts are nor on the number of rounds. Not
// thread-safe.
class TokenDispatcher {
 public:
  virtual ~TokenDispatcher() = default;

  // `layer` counts the MoE layers from 0. The tensors of `topk` are in use until WaitCombine.
  //   hidden_states: [tokens, hidden_size], where tokens may be 0
  virtual void StartDispatch(int micro_batch, int layer, kernels::TensorView hidden_states,
                             const kernels::TopK& topk, const kernels::ExpertMap& map) = 0;
  // Returns the tokens for this rank's experts, which the caller replaces with their outputs.
  virtual kernels::ExpertBatch WaitDispatch(int micro_batch) = 0;

  virtual void StartCombine(int micro_batch) = 0;
  // Adds each token's weighted expert outputs to `out`.
  //   out: [tokens, hidden_size]
  virtual void WaitCombine(int micro_batch, kernels::TensorView out) = 0;

  // If some rank's tokens did not all fit the buffers, it starts the dispatch of the next ones and
  // returns true. All ranks get the same answer. The host waits for that answer, but only in steps
  // that are large enough to overflow.
  virtual bool StartNextRound(int /*micro_batch*/) { return false; }

  // Names what the device does next, if a trace is being written. `stage` is a string literal.
  virtual void TraceStage(int /*micro_batch*/, const char* /*stage*/) {}
};

// For a rank that holds every expert, and one micro-batch. It only sorts the tokens, and reads no
// expert map. The device must outlive it.
absl::StatusOr<std::unique_ptr<TokenDispatcher>> OpenLocalDispatcher(kernels::Device& device,
                                                                     const MoeShape& shape);

}  // namespace tandem::ep
