// The all-to-all of a CPU. One thread runs the operations, in the order in which they were started.
#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/stopwatch.h"
#include "transport/ep/all_to_all.h"
#include "transport/ep/trace.h"

namespace tandem::ep {
namespace {

class HostAllToAll final : public AllToAll {
 public:
  explicit HostAllToAll(const Setup& setup)
      : setup_(setup), thread_([this](const auto& stop) { RunJobs(stop); }) {}

  std::string backend() const override { return "TCP"; }

  absl::Status status() const override {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  void Start(int micro_batch, std::span<const AllToAllOp> ops, int64_t* times) override {
    {
      const std::lock_guard lock(mutex_);
      jobs_.push_back({micro_batch, ops, times});
    }
    changed_.notify_all();
  }

  void Wait(int micro_batch, uint32_t* waited_microseconds) override {
    const Stopwatch stopwatch;
    std::unique_lock lock(mutex_);
    changed_.wait(lock,
                  [&] { return std::ranges::count(jobs_, micro_batch, &Job::micro_batch) == 0; });
    *waited_microseconds += static_cast<uint32_t>(std::llround(stopwatch.seconds() * 1e6));
  }

  void Run(std::span<const AllToAllOp> ops) override {
    const std::lock_guard lock(mutex_);
    for (const AllToAllOp& op : ops) RunOp(op, status_);
  }

  void StoreTime(int64_t* time) override { *time = Trace::Now(); }

 private:
  struct Job {
    int micro_batch;
    std::span<const AllToAllOp> ops;
    int64_t* times;
  };

  // After an error, nothing more is received, and the step runs to its end on empty buffers.
  void RunOp(const AllToAllOp& op, absl::Status& status) const {
    if (op.fill) op.fill();
    if (status.ok()) status = setup_.group.AllToAll(op.buffers, setup_.channel);
    if (!status.ok()) Clear(op.buffers.recv);
  }

  void RunJobs(const std::stop_token& stop) {
    absl::Status status;
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
      const Job job = jobs_.front();
      lock.unlock();
      if (job.times != nullptr) job.times[0] = Trace::Now();
      for (const AllToAllOp& op : job.ops) RunOp(op, status);
      if (job.times != nullptr) job.times[1] = Trace::Now();
      lock.lock();
      status_ = status;
      jobs_.pop_front();
      changed_.notify_all();
    }
  }

  const Setup setup_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  // The first is running.
  std::deque<Job> jobs_;
  absl::Status status_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AllToAll>> AllToAll::OpenOnHost(const Setup& setup) {
  // Most steps write only the beginning of each buffer.
  ASSIGN_OR_RETURN(const std::span<std::byte> memory,
                   setup.device.memory().AllocateSparse(BufferBytes(setup.ops)));
  AssignBuffers(setup.ops, memory.data());
  return std::make_unique<HostAllToAll>(setup);
}

}  // namespace tandem::ep
