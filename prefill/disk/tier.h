#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/timeouts.h"
#include "prefill/disk/folder.h"
#include "prefill/disk/migration.h"
#include "prefill/disk/reader.h"
#include "prefill/page_copier.h"
#include "worker/inbox.h"

namespace tandem::prefill {

struct DiskTierOptions {
  // --disk-cache, and --disk-cache-size in bytes if it was given.
  std::filesystem::path folder;
  std::optional<uint64_t> max_bytes;
  // The most tokens in one step. The queue of writes has room for at least two steps' pages.
  int max_step_tokens = 0;
  Timeouts::Duration read_timeout = Timeouts().disk_read;
  UnownedEntries unowned;
  // For the log: the origin of the entries of requests without an API key.
  std::string kv_origin;
  // For metrics. They are called on any thread, for each page that is written and each that is
  // lost.
  std::function<void()> on_write = [] {};
  std::function<void()> on_error = [] {};
};

// The prefix cache's disk tier, as the step loop uses it: no call waits for the disk, and none
// fails. Pages that the disk cannot take are dropped. Destroying it writes what is queued, or ends
// the process if the disk hangs, since a thread that is stuck in a system call cannot be stopped.
class DiskTier {
 public:
  // `kv` and `inbox` must outlive the tier. `inbox` is the step loop's, and must not run once the
  // tier is destroyed. The error names the flag at fault.
  static absl::StatusOr<std::unique_ptr<DiskTier>> Open(DiskTierOptions options,
                                                        engine::KvCache& kv, worker::Inbox& inbox);
  ~DiskTier();

  DiskReader& reader() { return reader_; }
  const UnownedEntries& unowned() const { return options_.unowned; }
  // How many pages fitted on the disk when the tier was opened.
  int64_t capacity() const { return capacity_; }

  // These take the keys of a prompt's leading pages, and the time at which the prompt was `used`.
  //
  // Writes the pages at `indexes`, which ascend, and holds them until they have been copied out.
  void Store(const engine::PageLease& lease, std::span<const engine::PageKey> keys,
             const std::vector<int>& indexes, CacheFolder::Time used);
  // Marks the entries as used. Those that have left the disk but are still in memory are written
  // again. `aliases` is empty, or has a second key under which each page may be stored.
  void Refresh(std::span<const engine::PageKey> keys, CacheFolder::Time used,
               std::span<const engine::PageKey> aliases);
  void Discard(std::span<const engine::PageKey> keys);

 private:
  // A thread that runs tasks in order. It finishes all of them before it is destroyed.
  class TaskThread {
   public:
    TaskThread();
    ~TaskThread();
    void Post(std::function<void()> task) { tasks_.Post(std::move(task)); }

   private:
    worker::Inbox tasks_;
    bool running_ = true;
    std::jthread thread_;
  };

  DiskTier(DiskTierOptions options, int64_t capacity, engine::KvCache& kv, worker::Inbox& inbox);

  bool Read(const engine::PageKey& key, std::span<std::byte> page);
  void CopyOut(engine::PageId page, const engine::PageKey& key, CacheFolder::Time used);
  // Queues a task that holds `bytes` of memory until it has run.
  void PostToDisk(size_t bytes, std::function<void()> task);
  bool backlogged() const { return backlog_bytes_ >= max_backlog_bytes_; }
  // Counts an error, and logs it unless another was logged lately. Any thread may call this.
  void ReportError(const absl::Status& error);

  const DiskTierOptions options_;
  const int64_t capacity_;
  engine::KvCache& kv_;
  worker::Inbox& inbox_;
  const CacheFolder folder_;
  PageCopier copier_;
  const size_t max_backlog_bytes_;
  std::atomic<size_t> backlog_bytes_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> next_error_log_;
  // Only the disk thread uses this. After an error, it drops writes until then.
  std::chrono::steady_clock::time_point next_write_;
  // Only the step loop uses this: the pages that the copy thread has yet to read, oldest first.
  std::deque<engine::PageLease> held_;

  // It runs while the members below are destroyed.
  std::jthread watchdog_;
  DiskReader reader_;
  // Pages are copied out on a thread that never waits for the disk, so that they are soon free.
  TaskThread disk_thread_;
  TaskThread copy_thread_;
};

}  // namespace tandem::prefill
