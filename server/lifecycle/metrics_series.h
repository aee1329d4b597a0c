// The names and types of the router's metrics. Only metrics.cc includes it.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "proto/work.h"
#include "server/lifecycle/metrics.h"

namespace tandem::server {

// In seconds. The range covers inter-token latency on a GPU, and a long answer on a CPU.
inline prometheus::Histogram::BucketBoundaries LatencyBuckets() {
  return {0.001, 0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25,
          0.5,   1,      2.5,   5,    10,    20,   40,   80,   160,   320, 640};
}

inline prometheus::Histogram::BucketBoundaries BatchBuckets() {
  prometheus::Histogram::BucketBoundaries bounds(cluster::kBatchBuckets - 1);
  for (size_t i = 0; i < bounds.size(); ++i) bounds[i] = 1 << i;
  return bounds;
}

struct Metrics::Series {
  using Counter = prometheus::Counter;
  using Gauge = prometheus::Gauge;
  using Histogram = prometheus::Histogram;
  template <typename T>
  using Family = prometheus::Family<T>;

  Family<Counter>& CounterFamily(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Family<Gauge>& GaugeFamily(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }
  Family<Histogram>& HistogramFamily(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }
  Counter& NewCounter(const char* name, const char* help) {
    return CounterFamily(name, help).Add({});
  }
  Gauge& NewGauge(const char* name, const char* help) { return GaugeFamily(name, help).Add({}); }
  Histogram& NewLatency(const char* name, const char* help) {
    return HistogramFamily(name, help).Add({}, LatencyBuckets());
  }

  prometheus::Registry registry;
  // Money is kept apart, because not every scrape shows it.
  prometheus::Registry cost_registry;
  prometheus::Registry revenue_registry;

  Family<Counter>& requests = CounterFamily("tandem_requests_total", "Requests that have ended.");
  Counter& good =
      NewCounter("tandem_good_requests_total", "Requests that completed within the targets.");
  Gauge& waiting = NewGauge("tandem_requests_waiting", "Requests that wait to be computed.");
  Gauge& running = NewGauge("tandem_requests_running", "Requests that are being computed.");
  Counter& migrations =
      NewCounter("tandem_request_migrations_total", "Requests placed again after a worker failed.");
  Counter& preemptions =
      NewCounter("tandem_request_preemptions_total", "Requests placed again for lack of KV pages.");

  Counter& prompt_tokens = NewCounter("tandem_prompt_tokens_total", "Prompt tokens read.");
  Counter& cached_tokens =
      NewCounter("tandem_cached_prompt_tokens_total", "Prompt tokens whose KV came from a cache.");
  Counter& generated = NewCounter("tandem_generation_tokens_total", "Tokens in answers.");
  Counter& drafts = NewCounter("tandem_mtp_draft_tokens_total", "Draft tokens verified.");
  Counter& accepted = NewCounter("tandem_mtp_accepted_tokens_total", "Draft tokens that matched.");

  Histogram& queue_time =
      NewLatency("tandem_queue_time_seconds", "The time to first token, less prefill's computing.");
  Histogram& first_token = NewLatency("tandem_time_to_first_token_seconds",
                                      "From a request's arrival to its first token.");
  Histogram& inter_token =
      NewLatency("tandem_inter_token_latency_seconds", "From one token of an answer to the next.");
  Histogram& duration =
      NewLatency("tandem_request_duration_seconds", "From a request's arrival to its last token.");

  Family<Counter>& transfer_bytes =
      CounterFamily("tandem_kv_transfer_bytes_total", "KV sent from prefill to decode.");
  Family<Histogram>& transfer_seconds = HistogramFamily(
      "tandem_kv_transfer_seconds", "The time that the link spent moving one prompt's KV.");

  Family<Counter>& costs = prometheus::BuildCounter()
                               .Name("tandem_cost_dollars_total")
                               .Help("The devices' time at their prices.")
                               .Register(cost_registry);
  Counter& revenue = prometheus::BuildCounter()
                         .Name("tandem_revenue_dollars_total")
                         .Help("The tokens at their prices.")
                         .Register(revenue_registry)
                         .Add({});
  Gauge& margin = prometheus::BuildGauge()
                      .Name("tandem_cost_profit_margin_ratio")
                      .Help("Revenue less cost, over cost.")
                      .Register(revenue_registry)
                      .Add({});

  // The series that have the label `pool`.
  struct Pool {
    Gauge& NewGauge(const char* name, const char* help) {
      return all.GaugeFamily(name, help).Add(labels);
    }
    Counter& NewCounter(const char* name, const char* help) {
      return all.CounterFamily(name, help).Add(labels);
    }

    Series& all;
    prometheus::Labels labels;
    Gauge& workers = NewGauge("tandem_workers", "Workers that take requests.");
    Gauge& demand =
        NewGauge("tandem_demand_workers", "Workers that the load calls for at present.");
    Gauge& desired = NewGauge("tandem_desired_workers", "Workers to run: the demand, damped.");
    Gauge& kv_usage =
        NewGauge("tandem_kv_cache_usage_ratio", "The share of KV pages that requests hold.");
    Gauge& imbalance = NewGauge("tandem_expert_imbalance_ratio",
                                "The busiest rank's rows over the mean rank's, in the worst unit.");
    Histogram& batch_size = all.HistogramFamily("tandem_batch_size", "Sequences in a rank's step.")
                                .Add(labels, BatchBuckets());
    Counter& step_tokens =
        NewCounter("tandem_step_tokens_total", "Tokens computed, drafts included.");
    Counter& device_seconds =
        NewCounter("tandem_device_seconds_total", "The devices' time, busy or idle.");
    Counter& busy = NewCounter("tandem_busy_device_seconds_total", "The devices' time in steps.");
    Counter& exposed = NewCounter("tandem_exposed_communication_seconds_total",
                                  "The part of it spent waiting for other ranks' rows.");
    Counter& cost = all.costs.Add(labels);
  };
  std::array<Pool, 2> pools{Pool{*this, {{"pool", PoolName(kPools[0])}}},
                            Pool{*this, {{"pool", PoolName(kPools[1])}}}};

  Gauge& vllm_waiting = NewGauge("vllm:num_requests_waiting", "As tandem_requests_waiting.");
  Gauge& vllm_running = NewGauge("vllm:num_requests_running", "As tandem_requests_running.");
  Gauge& vllm_kv_usage =
      NewGauge("vllm:kv_cache_usage_perc", "The decode pool's KV usage, 0 to 1.");
};

}  // namespace tandem::server
