#include "server/lifecycle/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <ctime>
#include <limits>
#include <utility>
#include <vector>

#include "server/lifecycle/metrics_series.h"

namespace tandem::server {
namespace {

const char* OutcomeLabel(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return "completed";
    case absl::StatusCode::kCancelled:
      return "cancelled";
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
      return "invalid";
    case absl::StatusCode::kResourceExhausted:
      return "overloaded";
    default:
      return "failed";
  }
}

double KvUsage(const Gauges::Pool& pool) {
  if (pool.kv_pages_total == 0) return 0;
  return static_cast<double>(pool.kv_pages_used) / static_cast<double>(pool.kv_pages_total);
}

}  // namespace

Metrics::Metrics(const scheduler::Prices& prices, const scheduler::Targets& targets)
    : prices_(prices), targets_(targets), series_(std::make_unique<Series>()) {
  // rate() misses the first increase of a series that did not start at 0.
  for (const char* outcome : {"completed", "cancelled", "invalid", "overloaded", "failed"}) {
    series_->requests.Add({{"outcome", outcome}});
  }
  for (const char* link : {"rdma", "shm", "tcp"}) {
    series_->transfer_bytes.Add({{"link", link}});
    series_->transfer_seconds.Add({{"link", link}}, LatencyBuckets());
  }
}

Metrics::~Metrics() = default;

void Metrics::CountRequest(const absl::Status& status, Clock::duration duration) {
  series_->requests.Add({{"outcome", OutcomeLabel(status)}}).Increment();
  if (status.ok()) series_->duration.Observe(InSeconds(duration));
}

void Metrics::CountIfGood(Clock::duration to_first_token, Clock::duration per_token) {
  if (1000 * InSeconds(to_first_token) <= targets_.ttft_ms &&
      1000 * InSeconds(per_token) <= targets_.tpot_ms) {
    series_->good.Increment();
  }
}

void Metrics::CountPrompt(int tokens, int cached_tokens) {
  const scheduler::TokenCounts counts{.input = static_cast<double>(tokens),
                                      .cached = static_cast<double>(cached_tokens)};
  series_->prompt_tokens.Increment(counts.input);
  series_->cached_tokens.Increment(counts.cached);
  CountRevenue(counts);
}

void Metrics::CountGenerated(int tokens) {
  const scheduler::TokenCounts counts{.output = static_cast<double>(tokens)};
  series_->generated.Increment(counts.output);
  CountRevenue(counts);
}

void Metrics::CountRevenue(const scheduler::TokenCounts& tokens) {
  if (const auto dollars = RevenueAt(prices_, tokens, std::time(nullptr))) {
    series_->revenue.Increment(*dollars);
  }
}

void Metrics::CountFirstToken(int tokens, Clock::duration since_arrival, double prefill_seconds) {
  CountGenerated(tokens);
  series_->first_token.Observe(InSeconds(since_arrival));
  series_->queue_time.Observe(std::max(0.0, InSeconds(since_arrival) - prefill_seconds));
}

void Metrics::CountTokens(int tokens, Clock::duration gap) {
  CountGenerated(tokens);
  for (int i = 0; i < tokens; ++i) series_->inter_token.Observe(InSeconds(gap) / tokens);
}

void Metrics::CountMigration() { series_->migrations.Increment(); }

void Metrics::CountPreemption() { series_->preemptions.Increment(); }

void Metrics::CountTransfer(const std::string& link, uint64_t bytes, double seconds) {
  series_->transfer_bytes.Add({{"link", link}}).Increment(static_cast<double>(bytes));
  series_->transfer_seconds.Add({{"link", link}}, LatencyBuckets()).Observe(seconds);
}

void Metrics::CountDrafts(uint64_t verified, uint64_t accepted) {
  series_->drafts.Increment(static_cast<double>(verified));
  series_->accepted.Increment(static_cast<double>(accepted));
}

void Metrics::AddWorker(const cluster::Hello& hello) {
  std::vector<std::string> devices(hello.device_ids().begin(), hello.device_ids().end());
  devices.resize(hello.ranks());
  const std::lock_guard lock(devices_mutex_);
  ledger_.Add(hello.worker_id(), IndexOf(hello.pool()), std::move(devices),
              hello.device_hour_price());
}

void Metrics::RemoveWorker(const cluster::Hello& hello) {
  const std::lock_guard lock(devices_mutex_);
  ledger_.Remove(hello.worker_id());
}

void Metrics::CountTime(const cluster::Hello& hello, const cluster::Heartbeat& heartbeat,
                        Time now) {
  const std::lock_guard lock(devices_mutex_);
  const scheduler::DeviceLedger::Booking booking =
      ledger_.Report(hello.worker_id(), InSeconds(now.time_since_epoch()),
                     heartbeat.uptime_seconds(), heartbeat.share_seconds());
  for (size_t pool = 0; pool < booking.pools.size(); ++pool) {
    const scheduler::DeviceLedger::Amount& amount = booking.pools[pool];
    series_->pools[pool].device_seconds.Increment(amount.device_seconds);
    series_->pools[pool].cost.Increment(amount.dollars);
    if (booking.before_joining) continue;
    since_joining_[pool].device_seconds += amount.device_seconds;
    since_joining_[pool].dollars += amount.dollars;
  }
}

void Metrics::CountWork(const cluster::Hello& hello, const cluster::Work& work, double share) {
  cluster::Work own;
  cluster::Add(own, work, share);
  Series::Pool& series = series_->pools[IndexOf(hello.pool())];
  series.step_tokens.Increment(own.tokens());
  series.batch_size.ObserveMultiple({own.steps().begin(), own.steps().end()}, own.sequences());
  const std::lock_guard lock(devices_mutex_);
  const double fraction = ledger_.FractionOfDevice(hello.worker_id());
  series.busy.Increment(own.busy_seconds() * fraction);
  series.exposed.Increment(own.exposed_seconds() * fraction);
}

Totals Metrics::totals() const {
  const std::lock_guard lock(devices_mutex_);
  const auto of = [this](int pool, const prometheus::Counter& tokens) {
    return Totals::Pool{.tokens = tokens.Value(),
                        .busy_seconds = series_->pools[pool].busy.Value(),
                        .device_seconds = since_joining_[pool].device_seconds,
                        .cost = since_joining_[pool].dollars};
  };
  Totals totals{.pools = {of(IndexOf(cluster::POOL_PREFILL), series_->prompt_tokens),
                          of(IndexOf(cluster::POOL_DECODE), series_->generated)},
                .devices = ledger_.devices()};
  if (prices_.any()) totals.revenue = series_->revenue.Value();
  return totals;
}

std::string Metrics::Render(const Gauges& gauges, Money money) {
  series_->waiting.Set(gauges.waiting);
  series_->running.Set(gauges.running);
  series_->vllm_waiting.Set(gauges.waiting);
  series_->vllm_running.Set(gauges.running);
  series_->vllm_kv_usage.Set(KvUsage(gauges.pools[IndexOf(cluster::POOL_DECODE)]));
  double cost = 0;
  for (const cluster::Pool each : kPools) {
    const Gauges::Pool& pool = gauges.pools[IndexOf(each)];
    Series::Pool& series = series_->pools[IndexOf(each)];
    series.workers.Set(pool.workers);
    series.demand.Set(pool.demand);
    series.desired.Set(pool.desired_workers);
    series.kv_usage.Set(KvUsage(pool));
    series.imbalance.Set(pool.expert_imbalance);
    cost += series.cost.Value();
  }
  series_->margin.Set(scheduler::Margin(series_->revenue.Value(), cost)
                          .value_or(std::numeric_limits<double>::quiet_NaN()));
  std::vector<prometheus::MetricFamily> families = series_->registry.Collect();
  const auto append = [&families](const prometheus::Registry& registry) {
    std::ranges::move(registry.Collect(), std::back_inserter(families));
  };
  if (money == Money::kShown) append(series_->cost_registry);
  if (money == Money::kShown && prices_.any()) append(series_->revenue_registry);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace tandem::server
