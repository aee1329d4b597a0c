#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "base/status.h"

namespace tandem::server {

// The threads that parse requests, render templates, tokenize and compile schemas. No client can
// occupy all of them, and a quick job never waits for a heavy one to end. Thread-safe.
//
// Nobody knows beforehand what a job will cost, so each begins as a quick one. While all threads
// are busy, a job that uses more CPU time than `quick_time` becomes heavy. Heavy jobs may take all
// threads but one, and one client's may take all but two. A job that finds no such room is stopped,
// and runs again from its start once there is room. It is stopped in this way once at most.
//
// A job with a large request needs much memory, so it is heavy from the start, and only two of them
// run at once, from different clients. Waiting jobs of each kind take turns by client.
class FairPool {
 public:
  struct Options {
    // At least 3.
    int threads = 0;
    std::chrono::milliseconds quick_time{20};
    size_t large_request_bytes = size_t{1} << 20;
    // These bound the requests that wait or run. Small and large ones are counted apart.
    size_t max_client_bytes = size_t{128} << 20;
    size_t max_total_bytes = size_t{192} << 20;
  };

  struct Job {
    std::string client;
    // The size of its request.
    size_t bytes = 0;
    // It must return an error soon after it is stopped. It may run again after an error, so it must
    // have had no effect then. An exception becomes an error too.
    std::function<absl::Status(const std::stop_token&)> work;
    // Is given the result, with no lock held.
    std::function<void(const absl::Status&)> done;
  };

  // Destroying it cancels the job. A waiting job is dropped and its `done` is given Cancelled, on
  // the calling thread. A running job is stopped. It must not outlive the pool.
  using Ticket = std::shared_ptr<void>;

  explicit FairPool(const Options& options);
  ~FairPool() { Stop(); }

  // Returns ResourceExhausted, and drops the job, if too many bytes are waiting already.
  absl::StatusOr<Ticket> Post(Job job);
  // Stops the running jobs and waits for them. No other job runs after this.
  void Stop();

 private:
  enum Kind { kLarge, kHeavy, kQuick, kKinds };
  struct Task;
  using TaskPtr = std::shared_ptr<Task>;

  struct Queue {
    // By client, and then in the order of arrival.
    std::map<std::string, std::map<uint64_t, TaskPtr>> tasks;
    std::string last_client;
  };
  struct Backlog {
    size_t total = 0;
    std::map<std::string, size_t> by_client;
  };

  void Work();
  void Watch();
  void Cancel(const TaskPtr& task);

  // These need the lock.
  bool HasRoom(Kind kind, const std::string& client) const;
  void Enqueue(const TaskPtr& task);
  bool Dequeue(const Task& task);
  TaskPtr TakeNext();
  void ClassifyRunning();
  void Release(const Task& task);
  Backlog& BacklogOf(const Task& task);
  bool AllBusy() const { return std::ssize(running_) == options_.threads; }

  const Options options_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable all_busy_;
  bool stopped_ = false;
  uint64_t last_serial_ = 0;
  std::array<Queue, kKinds> queues_;
  std::vector<TaskPtr> running_;
  Backlog small_backlog_;
  Backlog large_backlog_;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem::server
