#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/api/events.h"
#include "server/frontend/fair_pool.h"
#include "server/frontend/output_processor.h"

namespace tandem::server {

class Cluster;

// An adapter's handle on one client request, from its arrival until the whole response has been
// sent. The life cycle runs one request for each of its choices. Destroying it cancels what is left
// of the work, and writes its line in the log. Not thread-safe.
class Call {
 public:
  // The state that it shares with the threads that prepare and run it.
  struct Shared {
    // `serial` counts this router's calls.
    Shared(uint64_t serial, std::string id, Metrics& metrics, std::function<void()> wake,
           std::unique_ptr<ReplyBudget::Share> share);
    RequestId IdOf(int choice) const;

    const uint64_t serial;
    const std::string id;
    const uint32_t created;  // Unix time
    const Time arrival = Clock::now();
    OutputProcessor outputs;
    // Both are set before the first choice is submitted.
    ResponseOptions options;
    std::atomic<int> choices = 0;
    // `admission` is set once, and then `decided`.
    absl::Status admission;
    std::atomic<bool> decided = false;
  };

  // It counts itself in `open_calls` while it lives.
  Call(std::shared_ptr<Shared> shared, Cluster& cluster, std::atomic<int>& open_calls);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // Ties the job that prepares the request to this call, so that it ends when the call does.
  void SetPreparation(FairPool::Ticket ticket) { preparation_ = std::move(ticket); }

  // Returns nothing until the request has been prepared, and its choices have entered the queue or
  // been refused. A wake-up follows that. A request that is refused has no events.
  std::optional<absl::Status> Admission();
  // The response's next event, or nothing until the next wake-up. See events.h for their order.
  // Only an admitted call may be asked.
  std::optional<Event> Next();
  // Counts a copy of the response, which the adapter keeps, against the limit on replies' memory.
  void CountReaderBytes(size_t bytes) { shared_->outputs.CountReaderBytes(bytes); }

  const std::string& id() const { return shared_->id; }
  // What has been generated so far, which may be ahead of the events that were taken.
  Usage usage() const { return shared_->outputs.usage(); }
  uint32_t created() const { return shared_->created; }
  // Valid once the call is admitted.
  const ResponseOptions& options() const { return shared_->options; }
  // The model's identity. It is valid once Next has returned an event other than an error, and
  // takes the life cycle's lock.
  std::string Fingerprint() const;

 private:
  const std::shared_ptr<Shared> shared_;
  Cluster& cluster_;
  std::atomic<int>& open_calls_;
  FairPool::Ticket preparation_;
  // It stays kCancelled unless the response's last event is taken.
  absl::StatusCode outcome_ = absl::StatusCode::kCancelled;
};

}  // namespace tandem::server
