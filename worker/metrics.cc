#include "worker/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "proto/work.h"

namespace tandem::worker {

struct Metrics::Series {
  explicit Series(std::string pool) : pool(std::move(pool)) {}

  template <typename Builder, typename... Args>
  auto Add(Builder builder, const std::string& name, const std::string& help, const Args&... args) {
    return &builder.Name("tandem_rank_" + name)
                .Help(help)
                .Register(registry)
                .Add({{"pool", pool}}, args...);
  }
  prometheus::Gauge* Gauge(const std::string& name, const std::string& help);
  prometheus::Counter* Counter(const std::string& name, const std::string& help);
  prometheus::Family<prometheus::Counter>& Counters(const std::string& name,
                                                    const std::string& help) {
    return prometheus::BuildCounter()
        .Name("tandem_rank_" + name)
        .Help(help)
        .Labels({{"pool", pool}})
        .Register(registry);
  }
  prometheus::Histogram* StepSeconds();
  void CountExpertReads(const char* source, const engine::ExpertReads& reads) {
    expert_bytes.Add({{"source", source}}).Increment(static_cast<double>(reads.bytes));
    expert_seconds.Add({{"source", source}}).Increment(reads.seconds);
  }

  std::string pool;
  prometheus::Registry registry;
  prometheus::Gauge* weight_bytes = Gauge("weight_bytes", "Memory that the weights take.");
  prometheus::Gauge* pages_total = Gauge("kv_pages", "KV pages of 64 tokens.");
  prometheus::Gauge* pages_used = Gauge("kv_pages_used", "KV pages that requests hold.");
  prometheus::Gauge* running = Gauge("requests_running", "Requests that hold KV pages.");
  prometheus::Gauge* waiting = Gauge("requests_waiting", "Requests that wait for their turn.");
  prometheus::Histogram* step_seconds = StepSeconds();
  prometheus::Counter* sequences = Counter("step_sequences_total", "Sum of the batch sizes.");
  prometheus::Counter* tokens = Counter("step_tokens_total", "Tokens computed, drafts included.");
  prometheus::Counter* drafts = Counter("mtp_draft_tokens_total", "Drafts verified.");
  prometheus::Counter* accepted = Counter("mtp_accepted_tokens_total", "Drafts that matched.");
  prometheus::Counter* preemptions = Counter("preemptions_total", "Requests that lost their KV.");
  prometheus::Counter* failed_transfers =
      Counter("kv_transfer_failures_total", "KV transfers that broke off.");
  prometheus::Family<prometheus::Counter>& cache_hits =
      Counters("cache_hit_tokens_total", "Prompt tokens whose KV the rank had already.");
  prometheus::Counter* disk_writes = Counter("disk_cache_writes_total", "Pages written.");
  prometheus::Counter* disk_errors = Counter(
      "disk_cache_errors_total", "Pages that were damaged, or could not be read or written.");
  prometheus::Gauge* imbalance =
      Gauge("expert_imbalance_ratio", "The busiest rank's rows over the mean rank's.");
  prometheus::Counter* rebalanced = Counter("rebalanced_layers_total", "Layers placed anew.");
  prometheus::Counter* rebalanced_slots =
      Counter("rebalanced_slots_total", "This rank's slots that got another expert.");
  prometheus::Family<prometheus::Counter>& expert_bytes =
      Counters("rebalance_read_bytes_total", "Experts read for those slots, by source.");
  prometheus::Family<prometheus::Counter>& expert_seconds =
      Counters("rebalance_read_seconds_total", "Time that those reads took, by source.");
  prometheus::Family<prometheus::Counter>& dispatched =
      Counters("dispatched_tokens_total", "Tokens of each layer, by the nodes of their experts.");
  prometheus::Counter* other_nodes =
      Counter("dispatch_other_nodes_total", "How many of those nodes were not this rank's.");
  prometheus::Family<prometheus::Counter>& rows =
      Counters("dispatch_rows_total", "Tokens' rows sent to other ranks.");
  prometheus::Counter* extra_rounds =
      Counter("extra_dispatch_rounds_total", "Rounds for tokens that did not fit the buffers.");
  prometheus::Family<prometheus::Counter>& spread =
      Counters("spread_tokens_total", "Tokens computed of other ranks' prompts.");
  prometheus::Counter* spread_sent = &spread.Add({{"sent_by", "this_rank"}});
  prometheus::Counter* spread_returned = &spread.Add({{"sent_by", "owner"}});
  prometheus::Counter* exposed =
      Counter("exposed_communication_seconds_total", "Time spent waiting for other ranks' rows.");
  prometheus::Family<prometheus::Counter>& unit_steps =
      Counters("unit_steps_total", "Steps, by the number of micro-batches that they ran as.");
  std::mutex work_mutex;
  cluster::Work work;
  double prompt_work_done = 0;
  double prompt_work_left = 0;
};

prometheus::Gauge* Metrics::Series::Gauge(const std::string& name, const std::string& help) {
  return Add(prometheus::BuildGauge(), name, help);
}

prometheus::Counter* Metrics::Series::Counter(const std::string& name, const std::string& help) {
  return Add(prometheus::BuildCounter(), name, help);
}

prometheus::Histogram* Metrics::Series::StepSeconds() {
  return Add(prometheus::BuildHistogram(), "step_seconds", "Time of a step, drafting included.",
             prometheus::Histogram::BucketBoundaries{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                                     0.25, 0.5, 1, 2.5, 5, 10, 30});
}

Metrics::Metrics(const std::string& pool) : series_(std::make_unique<Series>(pool)) {
  series_->imbalance->Set(1);
  series_->work.mutable_steps()->Resize(cluster::kBatchBuckets, 0);
  for (const char* tier : {"memory", "disk"}) CountCacheHit(tier, 0);
  for (const char* source : {"peer", "checkpoint"}) series_->CountExpertReads(source, {});
}
Metrics::~Metrics() = default;

std::string Metrics::Render() const {
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

void Metrics::SetCapacity(int kv_pages, uint64_t weight_bytes) {
  series_->pages_total->Set(kv_pages);
  series_->weight_bytes->Set(static_cast<double>(weight_bytes));
}

void Metrics::SetLoad(const Load& load) {
  series_->pages_used->Set(load.kv_pages_used);
  series_->running->Set(load.running);
  series_->waiting->Set(load.waiting);
  const std::lock_guard lock(series_->work_mutex);
  series_->prompt_work_done = load.prompt_work_done;
  series_->prompt_work_left = load.prompt_work_left;
}

Load Metrics::load() const {
  const std::lock_guard lock(series_->work_mutex);
  return {.kv_pages_used = static_cast<int>(series_->pages_used->Value()),
          .running = static_cast<int>(series_->running->Value()),
          .waiting = static_cast<int>(series_->waiting->Value()),
          .expert_imbalance = series_->imbalance->Value(),
          .work = series_->work,
          .prompt_work_done = series_->prompt_work_done,
          .prompt_work_left = series_->prompt_work_left};
}

void Metrics::CountStep(int sequences, int tokens, int sampled, double seconds) {
  series_->sequences->Increment(sequences);
  series_->tokens->Increment(tokens);
  series_->step_seconds->Observe(seconds);

  const std::lock_guard lock(series_->work_mutex);
  cluster::Work& work = series_->work;
  work.set_busy_seconds(work.busy_seconds() + seconds);
  if (sequences == 0) return;
  work.set_loaded_seconds(work.loaded_seconds() + seconds);
  work.set_sequence_seconds(work.sequence_seconds() + sequences * seconds);
  work.set_sequences(work.sequences() + sequences);
  work.set_tokens(work.tokens() + tokens);
  work.set_sampled(work.sampled() + sampled);
  const int bucket = std::min<int>(std::bit_width(sequences - 1U), cluster::kBatchBuckets - 1);
  work.set_steps(bucket, work.steps(bucket) + 1);
}

void Metrics::CountExperts(const engine::ExpertReport& report) {
  if (report.tokens_by_nodes.empty()) return;
  const auto add = [](prometheus::Counter& counter, uint64_t count) {
    counter.Increment(static_cast<double>(count));
  };
  series_->imbalance->Set(report.imbalance);
  add(*series_->rebalanced, report.rebalanced_layers);
  add(*series_->rebalanced_slots, report.rebalanced_slots);
  if (report.rebalanced_layers > 0) {
    series_->CountExpertReads("peer", report.from_peers);
    series_->CountExpertReads("checkpoint", report.from_checkpoint);
  }
  for (size_t nodes = 1; nodes < report.tokens_by_nodes.size(); ++nodes) {
    add(series_->dispatched.Add({{"nodes", std::to_string(nodes)}}), report.tokens_by_nodes[nodes]);
  }
  add(*series_->other_nodes, report.other_nodes);
  add(series_->rows.Add({{"to", "own_node"}}), report.rows_within_node);
  add(series_->rows.Add({{"to", "other_node"}}), report.rows_across_nodes);
  add(series_->unit_steps.Add({{"micro_batches", "1"}}), report.unsplit_steps);
  add(series_->unit_steps.Add({{"micro_batches", "2"}}), report.split_steps);
  add(*series_->extra_rounds, report.extra_rounds);
  series_->exposed->Increment(report.exposed_seconds);
  const std::lock_guard lock(series_->work_mutex);
  series_->work.set_exposed_seconds(series_->exposed->Value());
}

void Metrics::CountSpreadTokens(int tokens, bool sends) {
  (sends ? series_->spread_sent : series_->spread_returned)->Increment(tokens);
}

void Metrics::CountDrafts(int verified, int accepted) {
  series_->drafts->Increment(verified);
  series_->accepted->Increment(accepted);
}

void Metrics::CountCacheHit(const char* tier, int tokens) {
  series_->cache_hits.Add({{"tier", tier}}).Increment(tokens);
}

void Metrics::CountDiskWrite() { series_->disk_writes->Increment(); }
void Metrics::CountDiskError() { series_->disk_errors->Increment(); }
void Metrics::CountPreemption() { series_->preemptions->Increment(); }
void Metrics::CountFailedTransfer() { series_->failed_transfers->Increment(); }

}  // namespace tandem::worker
