#include "server/lifecycle/pool_report.h"

#include <algorithm>

namespace tandem::server {
namespace {

constexpr std::chrono::seconds kReportWindow{60};
constexpr std::chrono::seconds kSampleInterval{1};

}  // namespace

void PoolReport::Record(const Totals& totals, Time now) {
  if (!samples_.empty() && now - samples_.back().time < kSampleInterval) return;
  samples_.push_back({now, totals});
  while (now - samples_.front().time > kReportWindow) samples_.pop_front();
}

void PoolReport::Write(const Gauges& gauges, const Totals& totals, Time now,
                       v1::GetStatusResponse& status) const {
  const Sample before = samples_.empty() ? Sample{now, totals} : samples_.front();
  const double seconds = std::max(InSeconds(now - before.time), InSeconds(kSampleInterval));
  double all_cost = 0;
  for (const cluster::Pool each : kPools) {
    const int index = IndexOf(each);
    const auto gain = [&](double Totals::Pool::*member) {
      return totals.pools[index].*member - before.totals.pools[index].*member;
    };
    const double tokens = gain(&Totals::Pool::tokens);
    const double cost = gain(&Totals::Pool::cost);
    const double device_seconds = gain(&Totals::Pool::device_seconds);
    v1::PoolStatus& pool = *status.add_pools();
    pool.set_pool(PoolName(each));
    pool.set_workers(gauges.pools[index].workers);
    pool.set_desired_workers(gauges.pools[index].desired_workers);
    pool.set_busy_ratio(
        device_seconds > 0 ? std::min(gain(&Totals::Pool::busy_seconds) / device_seconds, 1.0) : 0);
    pool.set_tokens_per_second(tokens / seconds);
    pool.set_cost_dollars_per_hour(cost / seconds * 3600);
    if (cost > 0 && tokens > 0) pool.set_cost_dollars_per_million_tokens(cost / tokens * 1e6);
    all_cost += cost;
  }
  status.set_devices(totals.devices);
  status.set_window_seconds(seconds);
  if (!totals.revenue) return;
  const double revenue = *totals.revenue - before.totals.revenue.value_or(0);
  status.set_revenue_dollars_per_hour(revenue / seconds * 3600);
  if (const auto margin = scheduler::Margin(revenue, all_cost)) {
    status.set_cost_profit_margin_ratio(*margin);
  }
}

}  // namespace tandem::server
