#include "server/frontend/fair_pool.h"

#include <malloc.h>
#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>
#include <optional>
#include <utility>

namespace tandem::server {
namespace {

// A job takes about this much memory however small its request is.
constexpr size_t kMinJobBytes = size_t{4} << 10;
constexpr int kMaxLargeJobs = 2;
// Parsing a body of this size can take tens of megabytes.
constexpr size_t kTrimAfterBytes = size_t{256} << 10;

absl::Status RunWithoutExceptions(const FairPool::Job& job, const std::stop_token& stop) {
  try {
    return job.work(stop);
  } catch (const std::exception& error) {
    // Its text may quote the request, so only the client gets that.
    spdlog::error("a request could not be read: {}", typeid(error).name());
    return Internal("the request could not be read: {}", error.what());
  }
}

std::chrono::nanoseconds CpuTimeOf(pthread_t thread) {
  clockid_t clock{};
  timespec time{};
  TANDEM_CHECK(pthread_getcpuclockid(thread, &clock) == 0 && clock_gettime(clock, &time) == 0);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

struct FairPool::Task {
  Job job;
  Kind kind = kQuick;
  uint64_t serial = 0;
  bool cancelled = false;

  // These describe its latest run.
  std::stop_source stop;
  pthread_t thread{};
  // Its thread's CPU time when ClassifyRunning first saw it.
  std::optional<std::chrono::nanoseconds> first_seen;
};

FairPool::FairPool(const Options& options) : options_(options) {
  TANDEM_CHECK(options.threads >= 3);
  for (int i = 0; i < options.threads; ++i) threads_.emplace_back([this] { Work(); });
  threads_.emplace_back([this] { Watch(); });
}

absl::StatusOr<FairPool::Ticket> FairPool::Post(Job job) {
  const auto task = std::make_shared<Task>();
  task->job = std::move(job);
  task->kind = task->job.bytes >= options_.large_request_bytes ? kLarge : kQuick;
  const size_t bytes = task->job.bytes = std::max(task->job.bytes, kMinJobBytes);

  const std::lock_guard lock(mutex_);
  Backlog& backlog = BacklogOf(*task);
  backlog.total += bytes;
  const bool own_full = (backlog.by_client[task->job.client] += bytes) > options_.max_client_bytes;
  if (own_full || backlog.total > options_.max_total_bytes) {
    Release(*task);
    return ResourceExhausted(
        "{} MiB of requests already wait to be read",
        (own_full ? options_.max_client_bytes : options_.max_total_bytes) >> 20);
  }
  task->serial = ++last_serial_;
  Enqueue(task);
  return Ticket(nullptr, [this, weak = std::weak_ptr(task)](void*) {
    if (const TaskPtr alive = weak.lock()) Cancel(alive);
  });
}

void FairPool::Cancel(const TaskPtr& task) {
  std::unique_lock lock(mutex_);
  task->cancelled = true;
  task->stop.request_stop();
  if (!Dequeue(*task)) return;
  Release(*task);
  lock.unlock();
  task->job.done(absl::CancelledError("the client hung up"));
}

void FairPool::Stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  for (const TaskPtr& task : running_) task->stop.request_stop();
  lock.unlock();
  has_work_.notify_all();
  all_busy_.notify_all();
  threads_.clear();
}

void FairPool::Work() {
  while (true) {
    TaskPtr task;
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [&] { return stopped_ || (task = TakeNext()) != nullptr; });
    if (task == nullptr) return;
    task->thread = pthread_self();
    running_.push_back(task);
    if (AllBusy()) all_busy_.notify_one();
    const std::stop_token stop = task->stop.get_token();
    lock.unlock();

    const absl::Status status = RunWithoutExceptions(task->job, stop);

    lock.lock();
    std::erase(running_, task);
    if (!status.ok() && stop.stop_requested() && !task->cancelled) {
      task->kind = std::min(task->kind, kHeavy);
      task->stop = {};
      Enqueue(task);
      continue;
    }
    Release(*task);
    // The room that it leaves may suit more than the one job that this thread takes next.
    if (task->kind != kQuick) has_work_.notify_all();
    lock.unlock();
    task->job.done(status);
    if (task->job.bytes < kTrimAfterBytes) continue;
    // Each thread's arena would otherwise keep its peak, and the peaks would add up.
    task.reset();
    malloc_trim(0);
  }
}

void FairPool::Watch() {
  std::unique_lock lock(mutex_);
  while (true) {
    all_busy_.wait(lock, [this] { return stopped_ || AllBusy(); });
    if (stopped_) return;
    ClassifyRunning();
    all_busy_.wait_for(lock, options_.quick_time / 4, [this] { return stopped_; });
  }
}

void FairPool::ClassifyRunning() {
  for (const TaskPtr& task : running_) {
    if (task->kind != kQuick || task->stop.stop_requested()) continue;
    const std::chrono::nanoseconds now = CpuTimeOf(task->thread);
    if (!task->first_seen) task->first_seen = now;
    if (now - *task->first_seen < options_.quick_time) continue;
    if (HasRoom(kHeavy, task->job.client)) {
      task->kind = kHeavy;
    } else {
      task->stop.request_stop();
    }
  }
}

bool FairPool::HasRoom(Kind kind, const std::string& client) const {
  if (kind == kQuick) return true;
  int heavy = 0, own_heavy = 0, large = 0, own_large = 0;
  for (const TaskPtr& task : running_) {
    if (task->kind == kQuick) continue;
    const int own = task->job.client == client ? 1 : 0;
    ++heavy;
    own_heavy += own;
    if (task->kind != kLarge) continue;
    ++large;
    own_large += own;
  }
  if (heavy >= options_.threads - 1 || own_heavy >= options_.threads - 2) return false;
  return kind == kHeavy || (large < kMaxLargeJobs && own_large == 0);
}

void FairPool::Enqueue(const TaskPtr& task) {
  queues_[task->kind].tasks[task->job.client].emplace(task->serial, task);
  has_work_.notify_one();
}

bool FairPool::Dequeue(const Task& task) {
  auto& clients = queues_[task.kind].tasks;
  const auto client = clients.find(task.job.client);
  if (client == clients.end() || client->second.erase(task.serial) == 0) return false;
  if (client->second.empty()) clients.erase(client);
  return true;
}

// Heavy jobs are offered the thread first, since they never get all of the threads.
FairPool::TaskPtr FairPool::TakeNext() {
  for (const Kind kind : {kLarge, kHeavy, kQuick}) {
    Queue& queue = queues_[kind];
    auto next = queue.tasks.upper_bound(queue.last_client);
    // A client that has no room either runs a job, or shows that there is room for nobody.
    for (size_t left = std::min(queue.tasks.size(), running_.size() + 1); left > 0;
         --left, ++next) {
      if (next == queue.tasks.end()) next = queue.tasks.begin();
      if (!HasRoom(kind, next->first)) continue;
      queue.last_client = next->first;
      TaskPtr task = next->second.begin()->second;
      Dequeue(*task);
      return task;
    }
  }
  return nullptr;
}

FairPool::Backlog& FairPool::BacklogOf(const Task& task) {
  return task.kind == kLarge ? large_backlog_ : small_backlog_;
}

void FairPool::Release(const Task& task) {
  Backlog& backlog = BacklogOf(task);
  backlog.total -= task.job.bytes;
  const size_t left = backlog.by_client.at(task.job.client) -= task.job.bytes;
  if (left == 0) backlog.by_client.erase(task.job.client);
}

}  // namespace tandem::server
