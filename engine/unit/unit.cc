#include "engine/unit/unit.h"

#include <algorithm>

#include "transport/ep/tcp_process_group.h"

namespace tandem::engine {
namespace {

// The imbalance is measured over this many steps, or over the steps between rebalances if fewer.
constexpr int kMaxMeasuredSteps = 100;

int Rank(const UnitOptions& options) {
  return options.group != nullptr ? options.group->rank() : 0;
}

}  // namespace

bool Unit::IsNeeded(const UnitOptions& options, const ModelConfig& config) {
  return config.moe() != nullptr && NeedsAllToAll(options, RanksOf(options));
}

bool Unit::Rebalances(const UnitOptions& options) {
  return options.rebalance_steps > 0 && RanksOf(options) > 1;
}

absl::StatusOr<std::vector<int>> Unit::InitialExperts(const UnitOptions& options,
                                                      const ModelConfig& config) {
  if (config.moe() == nullptr) {
    if (options.tracing) return InvalidArgument("--trace needs a model with experts");
    return std::vector<int>();
  }
  const int ranks = RanksOf(options);
  const int per_node = std::min(options.ranks_per_node, ranks);
  TANDEM_CHECK(!options.by_node || per_node == 0 || ranks % per_node == 0);
  if (IsNeeded(options, config) && config.hidden_size % 8 != 0) {
    return Unimplemented("expert parallelism needs a hidden_size that is a multiple of 8, not {}",
                         config.hidden_size);
  }
  const scheduler::ExpertLayout layout = ExpertLayoutOf(options, ranks, config.moe()->routing);
  const scheduler::Placement placement = EvenPlacement(layout);
  const auto first = placement.begin() + ptrdiff_t{Rank(options)} * layout.slots_per_rank;
  return std::vector(first, first + layout.slots_per_rank);
}

absl::StatusOr<std::unique_ptr<Unit>> Unit::Open(const UnitOptions& options, WeightLoader& loader,
                                                 int max_step_tokens, size_t scratch_bytes,
                                                 Balancer::Reopen reopen) {
  std::unique_ptr<Unit> unit(new Unit(options));
  if (unit->group_ == nullptr) {
    ASSIGN_OR_RETURN(unit->own_group_, ep::TcpProcessGroup::Listen(0, 1, ""));
    unit->group_ = unit->own_group_.get();
  }
  ep::ProcessGroup& group = *unit->group_;
  if (options.tracing) {
    auto trace = ep::Trace::Open(group, options.trace_file);
    RETURN_IF_ERROR(Annotate(trace.status(), "--trace"));
    unit->trace_ = *std::move(trace);
  }
  const kernels::RoutingConfig& routing = loader.config().moe()->routing;
  const scheduler::ExpertLayout layout = ExpertLayoutOf(options, group.size(), routing);
  if (!Rebalances(options)) reopen = nullptr;
  ASSIGN_OR_RETURN(unit->balancer_, Balancer::Open(loader, layout, options, std::move(reopen)));

  kernels::Device& device = loader.device();
  unit->received_.resize(loader.experts().size());
  const ep::AllToAllOptions exchange = ExchangeOptionsOf(
      options, group.size(),
      {routing, loader.config().hidden_size, static_cast<int>(loader.experts().size())},
      max_step_tokens, device.info().is_gpu);
  unit->fp8_ = exchange.fp8;
  const auto buffers = ep::ExchangeLayout::For(exchange, group.rank(), group.size());
  unit->safe_tokens_ = buffers.safe_tokens;
  const size_t workspace = buffers.workspace_bytes();
  ASSIGN_OR_RETURN(unit->scratch_, device.memory().Allocate(std::max(scratch_bytes, workspace)));
  ASSIGN_OR_RETURN(unit->dispatcher_,
                   ep::AllToAllDispatcher::Open(device, group, exchange, unit->scratch_,
                                                unit->trace_ ? &*unit->trace_ : nullptr));
  RETURN_IF_ERROR(unit->dispatcher_->WarmUp(loader.experts().front().local));
  const int routed = PrimaryExperts(layout, group.rank());
  unit->description_ =
      fmt::format("rank {} of {}, with {} routed experts and {} redundant; {} dispatch over {}",
                  group.rank(), group.size(), routed, layout.slots_per_rank - routed,
                  unit->fp8_ ? "FP8" : "BF16", unit->dispatcher_->backend());
  return unit;
}

int Unit::ChooseMicroBatches(const StepMetadata& unit) {
  const int most = max_micro_batches();
  if (unit.micro_batches > 0 || most == 1 || options_.overlap != "auto") {
    overlap_.BeginUntimed();
    return unit.micro_batches > 0 ? std::min(unit.micro_batches, most) : most;
  }
  const scheduler::OverlapPolicy::Choice choice = overlap_.BeginStep(unit);
  if (choice.is_trial) ++report_.overlap_trial_steps;
  return choice.micro_batches;
}

void Unit::BeginDrafts(const StepMetadata& unit) {
  overlap_.BeginUntimed();
  dispatcher_->BeginStep(unit.sequences, std::min(unit.sequences, unit.max_rank_tokens));
}

absl::Status Unit::BeginStep(const StepMetadata& unit) {
  dispatcher_->BeginStep(unit.tokens, unit.max_rank_tokens);
  micro_batches_ = ChooseMicroBatches(unit);
  ++(micro_batches_ > 1 ? report_.split_steps : report_.unsplit_steps);
  if (group_->size() == 1) return absl::OkStatus();
  const int period = options_.rebalance_steps;
  if (steps_ % (period > 0 ? std::min(period, kMaxMeasuredSteps) : kMaxMeasuredSteps) == 0) {
    RETURN_IF_ERROR(MeasureImbalance());
  }
  const auto state = static_cast<Balancer::State>(unit.balancer_state);
  if (state == Balancer::State::kReady) {
    RETURN_IF_ERROR(balancer_->Switch(report_));
  } else if (state == Balancer::State::kOver) {
    balancer_->End();
  } else if (state == Balancer::State::kIdle && period > 0 && steps_ - last_rebalance_ >= period) {
    last_rebalance_ = steps_;
    RETURN_IF_ERROR(balancer_->Begin(*group_));
  }
  ++steps_;
  return absl::OkStatus();
}

absl::Status Unit::CollectStep() {
  overlap_.Finish();
  ASSIGN_OR_RETURN(const ep::DispatchStats stats, dispatcher_->CollectStep());
  report_.tokens_by_nodes.resize(stats.tokens_by_nodes.size());
  std::ranges::transform(report_.tokens_by_nodes, stats.tokens_by_nodes,
                         report_.tokens_by_nodes.begin(), std::plus());
  std::ranges::transform(received_, stats.received, received_.begin(), std::plus());
  report_.other_nodes += stats.other_nodes;
  report_.rows_within_node += stats.rows_within_node;
  report_.rows_across_nodes += stats.rows_across_nodes;
  report_.extra_rounds += stats.extra_rounds;
  report_.exposed_seconds += stats.exposed_seconds;
  return absl::OkStatus();
}

absl::Status Unit::MeasureImbalance() {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> all,
                   ep::AllGatherList<uint64_t>(*group_, received_));
  // From here on, `received_` holds the tokens of each layer's busiest rank.
  uint64_t total = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    uint64_t& busiest = received_[i % received_.size()];
    busiest = std::max(busiest, all[i]);
    total += all[i];
  }
  uint64_t busiest = 0;
  for (uint64_t& rows : received_) busiest += std::exchange(rows, 0);
  if (total > 0) {
    report_.imbalance = static_cast<double>(busiest * group_->size()) / static_cast<double>(total);
  }
  return absl::OkStatus();
}

ExpertReport Unit::TakeReport() { return std::exchange(report_, {.imbalance = report_.imbalance}); }

}  // namespace tandem::engine
