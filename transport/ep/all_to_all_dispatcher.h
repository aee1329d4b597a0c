// Expert parallelism: the token dispatcher of ranks that each hold some of the experts.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "transport/ep/exchange_layout.h"
#include "transport/ep/trace.h"

namespace tandem::ep {

// What this rank did in one step.
struct DispatchStats {
  // [top_k + 1]: tokens, once for each layer, by the number of nodes that their experts were on.
  std::vector<uint64_t> tokens_by_nodes;
  // How many of those nodes were not this rank's.
  uint64_t other_nodes = 0;
  // Tokens sent to other ranks, forwarded ones included.
  uint64_t rows_within_node = 0;
  uint64_t rows_across_nodes = 0;
  // Rounds beyond the first of each dispatch.
  uint64_t extra_rounds = 0;
  // [moe_layers]: the rows that this rank's experts computed.
  std::vector<uint64_t> received;
  // How long the device had nothing to compute while it waited for a dispatch or a combine.
  double exposed_seconds = 0;
};

// A token goes once to each rank that has one of its experts; see ExchangeLayout for the way there
// and back. All ranks make the same calls, with or without tokens of their own. A step is:
//
//   BeginStep(...);  the layers;  EndStep();  event = stream.Record();
//   ... the next step may be queued here ...
//   stream.Wait(event);  CollectStep();
class AllToAllDispatcher : public TokenDispatcher {
 public:
  // All ranks call it together. The device, the group and the trace must outlive the result.
  // `trace` may be null. GPUs use NCCL, or with a warning TCP.
  //   workspace: ExchangeLayout::workspace_bytes of device memory. It is in use only from
  //              WaitDispatch to StartCombine, so the caller may use it at other times.
  static absl::StatusOr<std::unique_ptr<AllToAllDispatcher>> Open(kernels::Device& device,
                                                                  ProcessGroup& group,
                                                                  const AllToAllOptions& options,
                                                                  std::span<std::byte> workspace,
                                                                  Trace* trace);

  // Such as "TCP" or "NCCL".
  virtual std::string backend() const = 0;

  // Makes the device allocate its scratch memory for the largest batch now, before the KV cache is
  // sized. It waits for the device.
  virtual absl::Status WarmUp(std::span<const kernels::Mlp> experts) = 0;

  // These bound the tokens of each dispatch that follows: their sum over all ranks, and the most on
  // any one rank. It may be called again within a step.
  virtual void BeginStep(int unit_tokens, int max_rank_tokens) = 0;
  // Queues the download of the counters. It does not wait.
  virtual void EndStep() = 0;
  // Reports on the oldest step that was ended and not yet collected, and writes its trace. Call it
  // once an event after its EndStep has been waited for. With a trace, it is a collective.
  // An error names a rank that was lost: the step's results are then meaningless.
  virtual absl::StatusOr<DispatchStats> CollectStep() = 0;
};

}  // namespace tandem::ep
