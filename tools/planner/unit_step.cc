#include "tools/planner/unit_step.h"

#include <cmath>
#include <numeric>

#include "tools/planner/traffic.h"

namespace tandem::planner {
namespace {

double DeviceSeconds(const StepTime& time) { return time.compute + time.memory; }

void AddScaled(StepTime& sum, const StepTime& time, double factor = 1) {
  for (double StepTime::*part :
       {&StepTime::compute, &StepTime::memory, &StepTime::network, &StepTime::total}) {
    sum.*part += factor * time.*part;
  }
}

// The expected tokens on the busiest rank of a layer, in the unit of RankCosts::Experts. The rows
// that a rank gets are about Poisson-distributed, and the largest of n such draws lies up to
// sqrt(2 ln n) standard deviations above their mean.
double BusiestTokens(const Unit& unit, double mean_tokens, double share) {
  if (!unit.expert_parallel()) return mean_tokens;
  const int top_k = unit.setup->model.top_k;
  const double rows = mean_tokens * share * top_k;
  const double busiest = (rows + std::sqrt(2 * std::log(unit.ranks) * rows)) / top_k;
  return std::min(busiest, mean_tokens * unit.ranks);
}

}  // namespace

UnitStepTime TimeUnitStep(const Unit& unit, const UnitWork& work, const ExpertShares& shares) {
  const RankCosts costs(unit);
  const size_t replicas = work.front().size();
  const int own_micro_batches = unit.overlap && work.size() == 1 ? 2 : 1;
  std::vector<double> computing(replicas);
  std::vector<double> tokens(replicas);
  StepTime attention;
  double most_transferred = 0;
  double all_transferred = 0;
  double fetched = 0;
  for (const std::vector<StepWork>& micro_batch : work) {
    StepTime slowest;
    StepWork most;
    for (size_t rank = 0; rank < replicas; ++rank) {
      const StepWork& own = micro_batch[rank];
      if (own.tokens == 0 && own.context_received == 0) continue;
      const StepTime time = costs.Own(own, own_micro_batches);
      if (DeviceSeconds(time) > DeviceSeconds(slowest)) slowest = time;
      computing[rank] += DeviceSeconds(time);
      tokens[rank] += own.tokens;
      all_transferred += own.transferred;
      most.transferred = std::max(most.transferred, own.transferred);
      most.context_sent = std::max(most.context_sent, own.context_sent);
      most.context_received = std::max(most.context_received, own.context_received);
    }
    AddScaled(attention, slowest);
    most_transferred += most.transferred;
    fetched += most.context_sent + most.context_received;
  }

  const auto mean_of = [&](const std::vector<double>& values) {
    return std::reduce(values.begin(), values.end()) / static_cast<double>(replicas);
  };
  const double mean_tokens = mean_of(tokens);
  for (size_t rank = 0; rank < replicas; ++rank) {
    computing[rank] += DeviceSeconds(costs.Experts(mean_tokens * shares.of_rank[rank]));
  }
  const double most_tokens = std::ranges::max(tokens);
  const double per_token = costs.exchanges() * LayerCommunicationSeconds(unit, 1);
  const auto step_with = [&](double expert_tokens) {
    StepTime time = attention;
    AddScaled(time, costs.Experts(expert_tokens));
    // An all-to-all lasts as long as its busiest sender or its busiest receiver needs.
    const double communication = per_token * std::max(most_tokens, expert_tokens);
    // A large KV transfer shares its rank's link equally with the all-to-all, and goes on after the
    // step. But on average the links must keep up.
    const double transfer =
        std::max(std::min(KvTransferSeconds(unit, most_transferred), communication),
                 KvTransferSeconds(unit, all_transferred / static_cast<double>(replicas)));
    return WithLinks(unit, time, communication, transfer, ContextExchangeSeconds(unit, fetched));
  };
  StepTime step = step_with(BusiestTokens(unit, mean_tokens, shares.busiest));
  if (unit.expert_parallel()) {
    const double balance = unit.setup->hardware.assume.balance.value;
    step.total = std::max(step.total, step_with(mean_tokens).total / balance);
  }
  return {step, std::ranges::max(computing), mean_of(computing)};
}

void StepTotals::Add(const UnitStepTime& time) {
  StepTotals one{1, time};
  one.bound_seconds.at(static_cast<size_t>(time.step.bound)) = time.step.total;
  *this += one;
}

StepTotals& StepTotals::operator+=(const StepTotals& other) {
  steps += other.steps;
  AddScaled(sums.step, other.sums.step);
  sums.slowest += other.sums.slowest;
  sums.mean += other.sums.mean;
  for (size_t i = 0; i < bound_seconds.size(); ++i) bound_seconds[i] += other.bound_seconds[i];
  return *this;
}

StepTime StepTotals::MeanStep() const {
  StepTime mean{
      .bound = static_cast<Bound>(std::ranges::max_element(bound_seconds) - bound_seconds.begin())};
  AddScaled(mean, sums.step, 1 / steps);
  return mean;
}

}  // namespace tandem::planner
