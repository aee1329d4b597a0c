// What every protocol's adapter calls: the way from a typed request to its events.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/request.h"
#include "server/frontend/call.h"
#include "server/frontend/fair_pool.h"
#include "server/frontend/reply_budget.h"
#include "server/frontend/served_model.h"
#include "server/lifecycle/cluster.h"
#include "server/thread_pool.h"

namespace tandem::server {

// The client of one request.
struct Requester {
  // Clients take turns by this name. All who share a prefix cache by their keys are one client, and
  // without keys, all at one address are.
  const std::string& name() const { return cache_owner.empty() ? host : cache_owner; }

  std::string cache_owner;
  std::string host;
  // Any thread may call these two with no lock held, also after the client has gone.
  // Tells the adapter that there is something new to write.
  std::function<void()> wake;
  // Ends a response that the adapter has begun to write, and that must not look complete.
  std::function<void(const absl::Status& reason)> abort;
};

// Thread-safe. It must outlive its calls.
class Service {
 public:
  // An adapter's function that parses one request. It runs on the service's threads, since it may
  // take long, and may run twice. It sets `model` first, so that an unknown model is reported
  // before any other error.
  using Reader = std::function<absl::Status(GenerateRequest&)>;

  Service(ServedModel model, std::string router_id, Cluster& cluster, Metrics& metrics);
  ~Service() { Stop(); }

  // Begins a call, and returns at once. The response's id begins with `id_prefix`. `bytes` is the
  // request's size on the wire. A call that is refused here and now gets no wake-up.
  std::unique_ptr<Call> Generate(std::string_view id_prefix, size_t bytes, Reader read,
                                 Requester requester);

  // Returns the token ids that each of the request's prompts would run on. It blocks, so it belongs
  // in a job that was posted.
  absl::StatusOr<std::vector<std::vector<Token>>> Tokenize(const Reader& read,
                                                           const std::stop_token& stop) const;

  // Runs a job on the threads that prepare requests.
  absl::StatusOr<FairPool::Ticket> Post(FairPool::Job job) {
    return preparers_.Post(std::move(job));
  }
  // Runs a short piece of work on a reply, such as one that would hold up a worker's messages.
  void PostWrite(std::function<void()> piece) { writer_.Post(std::move(piece)); }
  // For a reply that belongs to no call. `evict` runs with no lock held.
  std::unique_ptr<ReplyBudget::Share> NewShare(std::function<void(const absl::Status&)> evict);

  // After this, no work that was posted runs.
  void Stop();

  const ServedModel& model() const { return model_; }
  Cluster& cluster() const { return cluster_; }
  Metrics& metrics() const { return metrics_; }
  int open_calls() const { return open_calls_; }

 private:
  absl::StatusOr<GenerateRequest> ReadAndValidate(const Reader& read) const;
  absl::Status Submit(const Reader& read, const std::string& cache_owner,
                      const Cluster::Admission& admission,
                      const std::shared_ptr<Call::Shared>& call, const std::stop_token& stop);
  void Decide(Call::Shared& call, const absl::Status& submitted);

  const ServedModel model_;
  const std::string router_id_;
  Cluster& cluster_;
  Metrics& metrics_;
  std::atomic<uint64_t> last_id_ = 0;
  std::atomic<int> open_calls_ = 0;
  ReplyBudget replies_;
  ThreadPool writer_{1};
  FairPool preparers_;
};

}  // namespace tandem::server
