#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "worker/grammar/work_meter.h"

namespace tandem::worker {

// Runs metered jobs on a fixed number of threads, so that no light job waits for a heavy one.
//
// A job is heavy if it is expected to be, or turns out to be, more than `light_work`. Heavy jobs
// get all threads but one. A job that turns heavy while they have those is interrupted, and run
// again later. Shorter jobs go first, but a longer one's turn always comes. Thread-safe.
class JobPool {
 public:
  struct Job {
    int64_t expected_work = 0;
    // Once this is requested, the job is dropped, whether it is queued or running.
    std::stop_token stop;
    // Returns false if the meter interrupted it.
    std::function<bool(WorkMeter&)> run;
  };

  // Threads are started as they are needed. There must be at least two.
  JobPool(int threads, int64_t light_work) : max_threads_(threads), light_work_(light_work) {}
  // Interrupts the running jobs, and drops the rest.
  ~JobPool();

  void Submit(Job job);
  // While heavy jobs are held, none starts.
  void HoldHeavyJobs(bool hold);

  struct Counts {
    int queued = 0;
    int running = 0;
    // The work of all the runs that have ended, interrupted or not.
    int64_t work = 0;
  };
  Counts counts() const;

 private:
  void Work(const std::stop_token& stop);
  // These need the mutex.
  void Enqueue(Job job);
  bool HasRoomForHeavyJob() const { return !held_ && running_heavy_ < max_threads_ - 1; }

  const int max_threads_;
  const int64_t light_work_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  // This is weighted fair queueing. A job's key is the virtual time at which it would end if all
  // jobs had equal shares of the threads.
  std::multimap<int64_t, Job> queue_;
  int64_t virtual_time_ = 0;
  int running_ = 0;
  int running_heavy_ = 0;
  int64_t total_work_ = 0;
  bool held_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem::worker
