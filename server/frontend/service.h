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
#include "server/frontend/served_model.h"
#include "server/lifecycle/cluster.h"
#include "server/thread_pool.h"

namespace tandem::server {

// Thread-safe. It must outlive its calls.
class Service {
 public:
  // An adapter's function that parses one request. It runs on the service's threads, since it may
  // take long. It sets `model` first, so that an unknown model is reported before any other error.
  using Reader = std::function<absl::Status(GenerateRequest&)>;

  Service(ServedModel model, std::string router_id, Cluster& cluster, Metrics& metrics);

  // Begins a call, and returns at once. The response's id begins with `id_prefix`. `bytes` is the
  // request's size on the wire. `wake` is as in OutputProcessor, and may run before this returns.
  std::unique_ptr<Call> Generate(std::string_view id_prefix, size_t bytes, Reader read,
                                 std::function<void()> wake);

  // Returns the token ids that each of the request's prompts would run on. It blocks, so it belongs
  // in work that was posted.
  absl::StatusOr<std::vector<std::vector<Token>>> Tokenize(const Reader& read) const;

  // Runs `work` on the service's threads, and then `done` with its result. Large requests queue for
  // a thread of their own, so that they delay no small one. If too many bytes are waiting already,
  // `done` gets ResourceExhausted instead.
  void Post(size_t bytes, std::function<absl::Status()> work,
            std::function<void(absl::Status)> done);

  // After this, no work that was posted runs.
  void Stop();

  const ServedModel& model() const { return model_; }
  Cluster& cluster() const { return cluster_; }
  Metrics& metrics() const { return metrics_; }
  int open_calls() const { return open_calls_; }

 private:
  absl::StatusOr<GenerateRequest> ReadAndValidate(const Reader& read) const;
  absl::Status Submit(const Reader& read, const std::shared_ptr<Call::Shared>& call);

  const ServedModel model_;
  const std::string router_id_;
  Cluster& cluster_;
  Metrics& metrics_;
  std::atomic<uint64_t> last_id_ = 0;
  std::atomic<int> open_calls_ = 0;
  // The bytes of the requests that wait for each pool, or run on it.
  std::atomic<size_t> small_backlog_ = 0;
  std::atomic<size_t> large_backlog_ = 0;
  ThreadPool small_requests_;
  ThreadPool large_requests_{1};
};

}  // namespace tandem::server
