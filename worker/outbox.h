#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/status.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::worker {

// The queue of messages for one stream to a router. It also identifies that stream: a router that
// is dialled again gets a new outbox. Thread-safe, and only Take blocks.
class Outbox {
 public:
  void Send(cluster::WorkerMessage message);
  // See Draining in worker.proto.
  void SendDraining(bool released);
  // Returns an empty message to fill with a step's tokens. It reuses the memory of an earlier one
  // if it can, which saves two allocations for each sequence of each step.
  cluster::WorkerMessage NewTokensMessage();

  // These go into the next heartbeat.
  void CountTransfer(cluster::Transfer transfer);
  void CountDrafts(int verified, int accepted);
  // Queues a heartbeat with the counts so far. Whoever takes it fills in the load.
  void SendHeartbeat();

  // What is sent from now on is dropped.
  void Close();

  // Waits until there are messages or `deadline` has come, and sets `messages` to all there are.
  // Returns false if these are the last. What `messages` held before is recycled.
  bool Take(std::chrono::steady_clock::time_point deadline,
            std::vector<cluster::WorkerMessage>& messages);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<cluster::WorkerMessage> messages_;
  cluster::WorkerMessage spare_tokens_;
  cluster::Heartbeat counts_;
  bool closed_ = false;
};

// Identifies a request within a worker. A router gives a request a new attempt number each time
// that it places it.
struct AttemptId {
  std::shared_ptr<Outbox> router;
  uint64_t number = 0;

  void SendComputing() const;
  // Sends Done if `status` is OK, and otherwise a transient failure.
  void SendEnd(const absl::Status& status) const;
  void SendFailed(cluster::Failed::Cause cause, std::string_view message) const;
  // For an attempt that came after every router had released the worker.
  void TurnAway() const { SendFailed(cluster::Failed::CAUSE_TRANSIENT, "the worker is exiting"); }

  bool operator==(const AttemptId&) const = default;
};

}  // namespace tandem::worker
