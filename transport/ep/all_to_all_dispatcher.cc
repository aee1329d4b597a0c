#include "transport/ep/all_to_all_dispatcher.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "transport/ep/all_to_all.h"
#include "transport/ep/counters.h"

namespace tandem::ep {
namespace {

class Dispatcher final : public AllToAllDispatcher {
 public:
  Dispatcher(kernels::Device& device, ProcessGroup& group, const AllToAllOptions& options,
             Trace* trace)
      : device_(device),
        group_(group),
        options_(options),
        format_{group.rank(),        options.ranks_per_node,    options.shape.local_experts,
                options.shape.top_k, options.shape.hidden_size, options.fp8},
        trace_(trace) {}

  absl::Status Allocate();

  std::string backend() const override { return all_to_all_->backend(); }
  absl::Status WarmUp(std::span<const kernels::Mlp> experts) override;
  void BeginStep(int unit_tokens) override { unit_tokens_ = unit_tokens; }
  void EndStep() override;
  absl::StatusOr<DispatchStats> CollectStep() override;

  void StartDispatch(int micro_batch, int layer, kernels::TensorView hidden_states,
                     const kernels::TopK& topk, const kernels::ExpertMap& map) override;
  kernels::ExpertBatch WaitDispatch(int micro_batch) override;
  void StartCombine(int micro_batch) override;
  void WaitCombine(int micro_batch, kernels::TensorView out) override;
  void TraceStage(int micro_batch, const char* stage) override;

 private:
  struct MicroBatch {
    // This rank's own tokens, as records.
    kernels::PeerBuffers packed;
    // One all-to-all, or one across nodes and then one within the node.
    std::span<AllToAllOp> dispatch;
    AllToAllOp* combine = nullptr;
    // Of the layer that is under way.
    int layer = 0;
    kernels::TopK topk;
  };

  absl::StatusOr<std::vector<AllToAllOp>> PlanDispatch();
  void StartAllToAll(const char* name, int micro_batch, std::span<const AllToAllOp> ops);
  void WaitAllToAll(int micro_batch, const char* next_stage);

  // The most experts that one token can have on one rank.
  int MaxLocalChoices() const { return std::min(format_.top_k, format_.experts_per_rank); }

  // The counters are, in order: PackTokens' node counts, the microseconds waited, the rows received
  // in each layer, and the tokens sent to each peer of each dispatch operation.
  int WaitedIndex() const { return format_.top_k + 1; }
  int ReceivedIndex(int layer) const { return WaitedIndex() + 1 + layer; }
  int SentIndex() const { return ReceivedIndex(options_.moe_layers); }

  kernels::Device& device_;
  ProcessGroup& group_;
  const AllToAllOptions options_;
  const kernels::DispatchFormat format_;
  Trace* const trace_;
  DeviceCounters counters_;
  std::vector<AllToAllOp> ops_;
  std::array<MicroBatch, kMaxMicroBatches> micro_batches_;
  // The micro-batches share these two, which are in use only from WaitDispatch to StartCombine.
  kernels::ExpertBatch sorted_;
  std::span<kernels::TokenSource> sources_;
  // [max_tokens × top_k, hidden_size]. It is in use only within WaitCombine.
  kernels::Bf16TensorView outputs_;
  int unit_tokens_ = 0;
  std::unique_ptr<AllToAll> all_to_all_;
};

// The buffers have room for the worst case, so no routing can overflow them.
absl::StatusOr<std::vector<AllToAllOp>> Dispatcher::PlanDispatch() {
  const int ranks = group_.size();
  const int tokens = options_.shape.max_tokens;
  const int nodes = options_.by_node ? ranks / options_.ranks_per_node : 1;
  const int node_size = ranks / nodes;
  const int own_node = format_.rank / node_size;
  std::vector<AllToAllOp> ops;
  int sent_index = SentIndex();
  const auto add = [&](const AllToAllBuffers& buffers, auto peer_of) -> absl::Status {
    std::vector<int32_t> peers(ranks);
    for (int rank = 0; rank < ranks; ++rank) peers[rank] = peer_of(rank);
    ASSIGN_OR_RETURN(const auto table, kernels::CopyToDevice<int32_t>(device_, peers));
    ops.push_back(
        {.buffers = buffers, .peer_of_rank = table.data(), .sent = counters_.At(sent_index)});
    sent_index += buffers.send.peers;
    return absl::OkStatus();
  };
  if (nodes > 1) {
    RETURN_IF_ERROR(add({.send = {nodes, tokens, format_.token_bytes()},
                         .first_rank = format_.rank % node_size,
                         .rank_step = node_size},
                        [&](int rank) { return rank / node_size; }));
  }
  if (node_size > 1 || nodes == 1) {
    RETURN_IF_ERROR(
        add({.send = {node_size, nodes * tokens, format_.token_bytes()},
             .first_rank = own_node * node_size},
            [&](int rank) { return rank / node_size == own_node ? rank % node_size : -1; }));
  }
  return ops;
}

absl::Status Dispatcher::Allocate() {
  const int ranks = group_.size();
  const int tokens = options_.shape.max_tokens;
  const int64_t max_rows = int64_t{ranks} * tokens * MaxLocalChoices();
  if (max_rows > std::numeric_limits<int>::max() / 2) {
    return ResourceExhausted("a rank's experts may get {} rows, which is too many", max_rows);
  }
  ASSIGN_OR_RETURN(counters_, DeviceCounters::Allocate(device_, SentIndex() + ranks + 1));
  ASSIGN_OR_RETURN(sorted_.tokens, kernels::AllocateTensor<uint16_t>(
                                       device_, static_cast<int>(max_rows), format_.hidden_size));
  ASSIGN_OR_RETURN(sorted_.offsets,
                   kernels::AllocateArray<int32_t>(device_, format_.experts_per_rank + 1));
  ASSIGN_OR_RETURN(sources_, kernels::AllocateArray<kernels::TokenSource>(device_, max_rows));
  ASSIGN_OR_RETURN(outputs_, kernels::AllocateTensor<uint16_t>(device_, tokens * format_.top_k,
                                                               format_.hidden_size));

  ASSIGN_OR_RETURN(const std::vector<AllToAllOp> dispatch, PlanDispatch());
  for (int index = 0; index < options_.micro_batches; ++index) {
    ops_.insert(ops_.end(), dispatch.begin(), dispatch.end());
    ops_.push_back({{.send = {ranks, tokens * MaxLocalChoices(), format_.output_bytes()}}});
  }
  const AllToAll::Setup setup{device_, group_, format_, ops_};
  ASSIGN_OR_RETURN(all_to_all_, device_.info().is_gpu ? AllToAll::OpenOnGpu(setup)
                                                      : AllToAll::OpenOnHost(setup));
  for (int index = 0; index < options_.micro_batches; ++index) {
    MicroBatch& batch = micro_batches_[index];
    batch.packed = {1, tokens, format_.token_bytes()};
    ASSIGN_OR_RETURN(const auto memory, device_.memory().Allocate(batch.packed.bytes()));
    batch.packed.data = memory.data();
    batch.dispatch = std::span(ops_).subspan(index * (dispatch.size() + 1), dispatch.size());
    batch.combine = batch.dispatch.data() + dispatch.size();
    kernels::PeerBuffers from = batch.packed;
    for (AllToAllOp& op : batch.dispatch) op.forward_from = std::exchange(from, op.buffers.recv);
  }
  return absl::OkStatus();
}

absl::Status Dispatcher::WarmUp(std::span<const kernels::Mlp> experts) {
  const std::vector<int32_t> no_tokens(sorted_.offsets.size());
  device_.stream().Upload(std::as_bytes(std::span(no_tokens)), sorted_.offsets.data());
  device_.moe().RunExperts(experts, sorted_);
  return device_.stream().Synchronize();
}

void Dispatcher::TraceStage(int micro_batch, const char* stage) {
  if (trace_ == nullptr) return;
  if (int64_t* time = trace_->AddStage(stage, micro_batch)) all_to_all_->StoreTime(time);
}

void Dispatcher::StartAllToAll(const char* name, int micro_batch, std::span<const AllToAllOp> ops) {
  all_to_all_->Start(micro_batch, ops,
                     trace_ != nullptr ? trace_->AddAllToAll(name, micro_batch) : nullptr);
}

void Dispatcher::WaitAllToAll(int micro_batch, const char* next_stage) {
  TraceStage(micro_batch, "wait");
  all_to_all_->Wait(micro_batch, counters_.At(WaitedIndex()));
  TraceStage(micro_batch, next_stage);
}

void Dispatcher::StartDispatch(int micro_batch, int layer, kernels::TensorView hidden_states,
                               const kernels::TopK& topk, const kernels::ExpertMap& map) {
  MicroBatch& batch = micro_batches_[micro_batch];
  batch.layer = layer;
  batch.topk = topk;
  device_.moe().PackTokens(format_, hidden_states, topk, map, batch.packed, counters_.At(0));
  StartAllToAll("dispatch", micro_batch, batch.dispatch);
}

kernels::ExpertBatch Dispatcher::WaitDispatch(int micro_batch) {
  const MicroBatch& batch = micro_batches_[micro_batch];
  WaitAllToAll(micro_batch, "experts");
  // A GPU sizes its grids by this bound, which has few values so that CUDA graphs are reused.
  const auto bound = std::bit_ceil(static_cast<unsigned>(unit_tokens_)) * MaxLocalChoices();
  kernels::ExpertBatch sorted = sorted_;
  sorted.tokens.rows = std::min(sorted.tokens.rows, static_cast<int>(bound));
  device_.moe().UnpackTokens(format_, batch.dispatch.back().buffers.recv, sorted, sources_.data(),
                             counters_.At(ReceivedIndex(batch.layer)));
  return sorted;
}

void Dispatcher::StartCombine(int micro_batch) {
  const AllToAllOp& op = *micro_batches_[micro_batch].combine;
  device_.moe().PackOutputs(format_, sorted_, sources_.data(), op.buffers.send);
  StartAllToAll("combine", micro_batch, {&op, 1});
}

void Dispatcher::WaitCombine(int micro_batch, kernels::TensorView out) {
  const MicroBatch& batch = micro_batches_[micro_batch];
  WaitAllToAll(micro_batch, "add");
  device_.moe().UnpackOutputs(format_, batch.combine->buffers.recv, batch.topk, outputs_);
  device_.moe().AddExpertOutputs(outputs_, batch.topk, out);
}

void Dispatcher::EndStep() {
  if (int64_t* time = trace_ != nullptr ? trace_->EndStep() : nullptr) all_to_all_->StoreTime(time);
  counters_.QueueDownload();
}

absl::StatusOr<DispatchStats> Dispatcher::CollectStep() {
  const std::vector<uint32_t> counts = counters_.TakeIncrements();
  RETURN_IF_ERROR(all_to_all_->status());
  DispatchStats stats;
  stats.tokens_by_nodes.assign(counts.begin(), counts.begin() + WaitedIndex());
  stats.other_nodes = std::exchange(stats.tokens_by_nodes[0], 0);
  stats.exposed_seconds = counts[WaitedIndex()] * 1e-6;
  stats.received.assign(counts.begin() + ReceivedIndex(0), counts.begin() + SentIndex());
  // The micro-batches add to the same counters.
  for (const AllToAllOp& op : micro_batches_[0].dispatch) {
    for (int peer = 0; peer < op.buffers.send.peers; ++peer) {
      const int rank = op.buffers.RankOf(peer);
      if (rank == format_.rank) continue;
      const bool within = rank / format_.ranks_per_node == format_.rank / format_.ranks_per_node;
      (within ? stats.rows_within_node : stats.rows_across_nodes) +=
          counts[op.sent - counters_.At(0) + peer];
    }
  }
  if (trace_ != nullptr) RETURN_IF_ERROR(trace_->WriteStep());
  return stats;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AllToAllDispatcher>> AllToAllDispatcher::Open(
    kernels::Device& device, ProcessGroup& group, const AllToAllOptions& options, Trace* trace) {
  auto dispatcher = std::make_unique<Dispatcher>(device, group, options, trace);
  RETURN_IF_ERROR(
      Annotate(dispatcher->Allocate(),
               fmt::format("the exchange for steps of {} tokens", options.shape.max_tokens)));
  return dispatcher;
}

}  // namespace tandem::ep
