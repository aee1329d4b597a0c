#include "transport/ep/all_to_all_dispatcher.h"

#include <algorithm>
#include <array>
#include <bit>
#include <deque>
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
        moe_layers_(options.moe_layers),
        layout_(ExchangeLayout::For(options, group.rank(), group.size())),
        trace_(trace) {}

  absl::Status Allocate(std::span<std::byte> workspace);

  std::string backend() const override { return all_to_all_->backend(); }
  absl::Status WarmUp(std::span<const kernels::Mlp> experts) override;
  void BeginStep(int unit_tokens, int max_rank_tokens) override {
    unit_tokens_ = unit_tokens;
    may_overflow_ = max_rank_tokens > layout_.safe_tokens;
  }
  void EndStep() override;
  absl::StatusOr<DispatchStats> CollectStep() override;

  void StartDispatch(int micro_batch, int layer, kernels::TensorView hidden_states,
                     const kernels::TopK& topk, const kernels::ExpertMap& map) override;
  kernels::ExpertBatch WaitDispatch(int micro_batch) override;
  void StartCombine(int micro_batch) override;
  void WaitCombine(int micro_batch, kernels::TensorView out) override;
  bool StartNextRound(int micro_batch) override;
  void TraceStage(int micro_batch, const char* stage) override;

 private:
  struct MicroBatch {
    // This rank's own tokens, as records.
    kernels::PeerBuffers packed;
    std::span<AllToAllOp> dispatch;
    std::span<AllToAllOp> combine;
    // [max_tokens, top_k]: where the outputs for its own tokens are.
    int32_t* output_rows = nullptr;
    // Of the layer that is under way.
    int layer = 0;
    kernels::TopK topk;
    // Whether another round is needed. It is known once `more_known` has been waited for.
    int32_t more = 0;
    kernels::Event more_known;
  };

  absl::Status Connect(MicroBatch& batch);
  void StartRound(int micro_batch, bool first_round);
  void StartAllToAll(const char* name, int micro_batch, std::span<const AllToAllOp> ops);
  void WaitAllToAll(int micro_batch, const char* next_stage);

  // The counters are, in order: PackTokens' node counts, the microseconds waited, the rows received
  // in each layer, and the tokens sent to each peer of each dispatch operation.
  int WaitedIndex() const { return format_.top_k + 1; }
  int ReceivedIndex(int layer) const { return WaitedIndex() + 1 + layer; }
  int SentIndex() const { return ReceivedIndex(moe_layers_); }
  int SentIndex(size_t op) const {
    return SentIndex() + (op == 0 ? 0 : layout_.dispatch[0].send.peers);
  }

  kernels::Device& device_;
  ProcessGroup& group_;
  const int moe_layers_;
  const ExchangeLayout layout_;
  const kernels::DispatchFormat& format_ = layout_.format;
  Trace* const trace_;
  DeviceCounters counters_;
  std::vector<AllToAllOp> ops_;
  std::array<MicroBatch, kMaxMicroBatches> micro_batches_;
  // The micro-batches share these three, which are in use only from WaitDispatch to StartCombine.
  kernels::ExpertBatch sorted_;
  std::span<kernels::TokenSource> sources_;
  std::span<int32_t> more_;
  int unit_tokens_ = 0;
  bool may_overflow_ = false;
  // Of the step that is being queued, and then of those that have ended but are not yet collected.
  std::deque<uint64_t> extra_rounds_{0};
  std::unique_ptr<AllToAll> all_to_all_;
};

absl::Status Dispatcher::Allocate(std::span<std::byte> workspace) {
  // Rows of outputs are numbered in units of 16 bytes.
  if (layout_.workspace_bytes() / 16 > std::numeric_limits<int>::max() / 2) {
    return ResourceExhausted("a rank's experts may get {} rows, which is too many",
                             layout_.max_rows());
  }
  TANDEM_CHECK(workspace.size() >= layout_.workspace_bytes());
  sorted_.tokens = {reinterpret_cast<uint16_t*>(workspace.data()),
                    static_cast<int>(layout_.max_rows()), format_.hidden_size, format_.hidden_size};
  ASSIGN_OR_RETURN(counters_, DeviceCounters::Allocate(device_, SentIndex() + group_.size() + 1));
  ASSIGN_OR_RETURN(sorted_.offsets,
                   kernels::AllocateArray<int32_t>(device_, format_.experts_per_rank + 1));
  ASSIGN_OR_RETURN(sources_,
                   kernels::AllocateArray<kernels::TokenSource>(device_, layout_.max_rows()));
  ASSIGN_OR_RETURN(more_, kernels::CopyToDevice<int32_t>(device_, std::array{0}));

  ops_ = layout_.Ops();
  const AllToAll::Setup setup{device_, group_, Channel::kExperts, ops_};
  ASSIGN_OR_RETURN(all_to_all_, AllToAll::Open(setup));
  const size_t count = ops_.size() / layout_.micro_batches;
  for (int index = 0; index < layout_.micro_batches; ++index) {
    MicroBatch& batch = micro_batches_[index];
    const std::span<AllToAllOp> ops = std::span(ops_).subspan(index * count, count);
    batch.dispatch = ops.first(layout_.dispatch.size());
    batch.combine = ops.last(layout_.combine.size());
    RETURN_IF_ERROR(Connect(batch));
  }
  return absl::OkStatus();
}

// Makes each all-to-all take its records from the one before it.
absl::Status Dispatcher::Connect(MicroBatch& batch) {
  ASSIGN_OR_RETURN(const auto memory, device_.memory().Allocate(layout_.packed.bytes()));
  batch.packed = layout_.packed;
  batch.packed.data = memory.data();
  kernels::MoeOps& moe = device_.moe();
  kernels::PeerBuffers from = batch.packed;
  for (size_t i = 0; i < batch.dispatch.size(); ++i) {
    const AllToAllBuffers& buffers = batch.dispatch[i].buffers;
    // Across the nodes, a peer stands for all ranks of its node.
    std::vector<int32_t> peers(group_.size(), -1);
    for (int peer = 0; peer < buffers.send.peers; ++peer) {
      const int rank = buffers.RankOf(peer);
      std::fill_n(&peers[rank - rank % buffers.rank_step], buffers.rank_step, peer);
    }
    ASSIGN_OR_RETURN(const auto peer_of_rank, kernels::CopyToDevice<int32_t>(device_, peers));
    batch.dispatch[i].fill = [&, from, peer_of_rank, sent = counters_.At(SentIndex(i))] {
      moe.ForwardTokens(format_, from, peer_of_rank.data(), buffers.send, sent);
    };
    from = buffers.recv;
  }

  // After a rank is lost, entries stay unset. They must still point into the buffers.
  const std::vector<int32_t> zeros(layout_.output_table_entries() + layout_.sum_table_entries());
  ASSIGN_OR_RETURN(const auto tables, kernels::CopyToDevice<int32_t>(device_, zeros));
  batch.output_rows = tables.data();
  if (!format_.sum_on_node) return absl::OkStatus();
  const std::span<int32_t> table = tables.last(layout_.sum_table_entries());
  batch.combine[1].fill = [&, table] {
    const kernels::PeerBuffers& outputs = batch.combine[0].buffers.recv;
    moe.IndexOutputs(outputs, table.data());
    moe.SumGroups(format_, batch.dispatch[0].buffers.recv, OutputsIn(outputs, format_.hidden_size),
                  table.data(), batch.combine[1].buffers.send);
  };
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
  batch.topk.output_rows = {batch.output_rows, hidden_states.rows, format_.top_k, format_.top_k};
  device_.moe().PackTokens(format_, hidden_states, topk, map, batch.packed, counters_.At(0));
  StartRound(micro_batch, /*first_round=*/true);
}

void Dispatcher::StartRound(int micro_batch, bool first_round) {
  const MicroBatch& batch = micro_batches_[micro_batch];
  if (may_overflow_) device_.moe().TakeRound(format_, layout_.limits, first_round, batch.packed);
  StartAllToAll("dispatch", micro_batch, batch.dispatch);
}

bool Dispatcher::StartNextRound(int micro_batch) {
  const MicroBatch& batch = micro_batches_[micro_batch];
  // The event is long past, and the device has this round's work left, so it does not fall idle.
  if (!may_overflow_ || !device_.stream().Wait(batch.more_known).ok() || batch.more == 0) {
    return false;
  }
  ++extra_rounds_.back();
  StartRound(micro_batch, /*first_round=*/false);
  return true;
}

kernels::ExpertBatch Dispatcher::WaitDispatch(int micro_batch) {
  MicroBatch& batch = micro_batches_[micro_batch];
  WaitAllToAll(micro_batch, "experts");
  // A GPU sizes its grids by this bound, which has few values so that CUDA graphs are reused.
  const int64_t bound =
      int64_t{std::bit_ceil(static_cast<unsigned>(unit_tokens_))} * layout_.max_local_choices();
  kernels::ExpertBatch sorted = sorted_;
  sorted.tokens.rows = static_cast<int>(std::min(layout_.max_rows(), bound));
  device_.moe().UnpackTokens(format_, batch.dispatch.back().buffers.recv, sorted, sources_.data(),
                             counters_.At(ReceivedIndex(batch.layer)), more_.data());
  if (may_overflow_) {
    device_.stream().Download(more_.data(), std::as_writable_bytes(std::span(&batch.more, 1)));
    batch.more_known = device_.stream().Record();
  }
  return sorted;
}

void Dispatcher::StartCombine(int micro_batch) {
  const MicroBatch& batch = micro_batches_[micro_batch];
  device_.moe().PackOutputs(format_, sorted_, sources_.data(), batch.combine[0].buffers.send);
  StartAllToAll("combine", micro_batch, batch.combine);
}

void Dispatcher::WaitCombine(int micro_batch, kernels::TensorView out) {
  const MicroBatch& batch = micro_batches_[micro_batch];
  WaitAllToAll(micro_batch, "add");
  const kernels::PeerBuffers& recv = batch.combine.back().buffers.recv;
  device_.moe().IndexOutputs(recv, batch.output_rows);
  device_.moe().AddExpertOutputs(
      {OutputsIn(recv, format_.hidden_size), format_.sum_on_node,
       reinterpret_cast<const kernels::BufferHeader*>(batch.packed.Header(0))},
      batch.topk, out);
}

void Dispatcher::EndStep() {
  if (int64_t* time = trace_ != nullptr ? trace_->EndStep() : nullptr) all_to_all_->StoreTime(time);
  counters_.QueueDownload();
  extra_rounds_.push_back(0);
}

absl::StatusOr<DispatchStats> Dispatcher::CollectStep() {
  const std::vector<uint32_t> counts = counters_.TakeIncrements();
  DispatchStats stats{.extra_rounds = extra_rounds_.front()};
  extra_rounds_.pop_front();
  RETURN_IF_ERROR(all_to_all_->status());
  stats.tokens_by_nodes.assign(counts.begin(), counts.begin() + WaitedIndex());
  stats.other_nodes = std::exchange(stats.tokens_by_nodes[0], 0);
  stats.exposed_seconds = counts[WaitedIndex()] * 1e-6;
  stats.received.assign(counts.begin() + ReceivedIndex(0), counts.begin() + SentIndex());
  // The micro-batches add to the same counters.
  for (size_t op = 0; op < layout_.dispatch.size(); ++op) {
    const AllToAllBuffers& buffers = layout_.dispatch[op];
    for (int peer = 0; peer < buffers.send.peers; ++peer) {
      const int rank = buffers.RankOf(peer);
      if (rank == format_.rank) continue;
      const bool within = rank / format_.ranks_per_node == format_.own_node();
      (within ? stats.rows_within_node : stats.rows_across_nodes) += counts[SentIndex(op) + peer];
    }
  }
  if (trace_ != nullptr) RETURN_IF_ERROR(trace_->WriteStep());
  return stats;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AllToAllDispatcher>> AllToAllDispatcher::Open(
    kernels::Device& device, ProcessGroup& group, const AllToAllOptions& options,
    std::span<std::byte> workspace, Trace* trace) {
  auto dispatcher = std::make_unique<Dispatcher>(device, group, options, trace);
  RETURN_IF_ERROR(
      Annotate(dispatcher->Allocate(workspace),
               fmt::format("the exchange for steps of {} tokens", options.shape.max_tokens)));
  return dispatcher;
}

}  // namespace tandem::ep
