// A rank's own /metrics. Its names begin with tandem_rank_, so that no sum over all of a cluster's
// targets counts what the routers export a second time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/unit/options.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::worker {

struct Load {
  int kv_pages_used = 0;
  // Requests that hold pages, and those that wait for them.
  int running = 0;
  int waiting = 0;
  double expert_imbalance = 1;
  cluster::Work work;
  // See Heartbeat in worker.proto.
  double prompt_work_done = 0;
  double prompt_work_left = 0;
  // Set only in the load of a whole unit.
  std::vector<int> rank_kv_pages_used;
  std::vector<int> rank_requests;

  bool idle() const { return running + waiting == 0; }
};

// Thread-safe. A scrape never waits for a step.
class Metrics {
 public:
  explicit Metrics(const std::string& pool);
  ~Metrics();

  // In Prometheus' text format.
  std::string Render() const;

  void SetCapacity(int kv_pages, uint64_t weight_bytes);
  // Reads only the pages, the numbers of requests and the prompts' work.
  void SetLoad(const Load& load);
  Load load() const;

  // The step computed `tokens` tokens, and added `sampled` tokens to answers.
  void CountStep(int sequences, int tokens, int sampled, double seconds);
  void CountExperts(const engine::ExpertReport& report);
  // Tokens of another rank's prompt. `sends` says whether this rank sends their KV to decode.
  void CountSpreadTokens(int tokens, bool sends);
  void CountDrafts(int verified, int accepted);
  // `tier` is "memory" or "disk".
  void CountCacheHit(const char* tier, int tokens);
  void CountDiskWrite();
  void CountDiskError();
  void CountPreemption();
  void CountFailedTransfer();

 private:
  struct Series;
  const std::unique_ptr<Series> series_;
};

}  // namespace tandem::worker
