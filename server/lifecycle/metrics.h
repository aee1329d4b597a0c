#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "scheduler/device_ledger.h"
#include "scheduler/money.h"
#include "scheduler/targets.h"
#include "server/lifecycle/pools.h"
#include "server/lifecycle/types.h"

namespace tandem::server {

// The state that gauges show, read at the time of a scrape.
struct Gauges {
  struct Pool {
    int workers = 0;
    double demand = 0;
    int desired_workers = 1;
    int64_t kv_pages_used = 0;
    int64_t kv_pages_total = 0;
    double expert_imbalance = 1;
  };
  int waiting = 0;
  int running = 0;
  // In the order of kPools.
  std::array<Pool, 2> pools;
};

// The counters from which the status is computed. Money is in dollars.
struct Totals {
  struct Pool {
    // Prompt tokens for the prefill pool, and generated tokens for the decode pool.
    double tokens = 0;
    double busy_seconds = 0;
    // These two leave out the time before a worker joined. That is booked all at once, and would
    // distort a rate.
    double device_seconds = 0;
    double cost = 0;
  };
  std::array<Pool, 2> pools;
  // Unset without prices.
  std::optional<double> revenue;
  // The devices that have a worker now.
  int devices = 0;
};

// The router's metrics, which docs/metrics.md lists. Thread-safe.
class Metrics {
 public:
  enum class Money { kShown, kHidden };

  explicit Metrics(const scheduler::Prices& prices = {}, const scheduler::Targets& targets = {});
  ~Metrics();

  // A request has ended with `status`.
  void CountRequest(const absl::Status& status, Clock::duration duration);
  // Counts a completed request towards goodput if it met both latency targets.
  void CountIfGood(Clock::duration to_first_token, Clock::duration per_token);
  // Counts a prompt once, however many choices share it.
  void CountPrompt(int tokens, int cached_tokens);
  // `tokens` is 0 if the request wanted none.
  void CountFirstToken(int tokens, Clock::duration since_arrival, double prefill_seconds);
  // For later tokens that came in one step. `gap` is the time since the step before.
  void CountTokens(int tokens, Clock::duration gap);
  void CountMigration();
  void CountPreemption();
  void CountTransfer(const std::string& link, uint64_t bytes, double seconds);
  void CountDrafts(uint64_t verified, uint64_t accepted);

  // A worker's time and work count between these two calls. `hello` has passed the registry's
  // checks.
  void AddWorker(const cluster::Hello& hello);
  void RemoveWorker(const cluster::Hello& hello);
  // Books the time and the cost of the worker's devices since its last heartbeat.
  void CountTime(const cluster::Hello& hello, const cluster::Heartbeat& heartbeat, Time now);
  // Counts only the fraction `share` of the work, since other routers count the rest.
  void CountWork(const cluster::Hello& hello, const cluster::Work& work, double share);

  Totals totals() const;
  // In Prometheus' text format. Revenue and margin are left out if there are no prices.
  std::string Render(const Gauges& gauges, Money money = Money::kShown);

 private:
  struct Series;

  void CountGenerated(int tokens);
  void CountRevenue(const scheduler::TokenCounts& tokens);

  const scheduler::Prices prices_;
  const scheduler::Targets targets_;
  std::unique_ptr<Series> series_;
  // Guards the members below.
  mutable std::mutex devices_mutex_;
  scheduler::DeviceLedger ledger_;
  // In the order of kPools.
  std::array<scheduler::DeviceLedger::Amount, 2> since_joining_;
};

}  // namespace tandem::server
