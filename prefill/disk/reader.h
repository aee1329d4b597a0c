#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/timeouts.h"
#include "engine/kv_cache.h"

namespace tandem::prefill {

class PageCopier;

// Fills pages from a disk, several at a time, on threads of its own. Thread-safe. If the disk
// hangs, a load ends after the timeout, and later loads are refused at once.
class DiskReader {
  struct Job;

 public:
  // Returns whether it has filled `page`. It is called on several threads at once.
  using Read = std::function<bool(const engine::PageKey& key, std::span<std::byte> page)>;
  // Gets the number of leading pages that were filled. It is called once, on any thread, and must
  // not block.
  using Done = std::function<void(int pages)>;

  // Once it is destroyed, or Done is called, nothing more is written to its pages.
  class Load {
   public:
    Load(DiskReader& reader, std::shared_ptr<Job> job) : reader_(reader), job_(std::move(job)) {}
    Load(const Load&) = delete;
    Load& operator=(const Load&) = delete;
    ~Load();

   private:
    DiskReader& reader_;
    const std::shared_ptr<Job> job_;
  };

  // A load ends when none of its pages has come for `timeout`. The reader must outlive its loads.
  DiskReader(const engine::KvCache& kv, Read read, Timeouts::Duration timeout);

  // Fills pages[i] from the entry of keys[i], up to the first entry that cannot be read. Returns
  // null if the disk hangs. `aliases` is empty, or has a second key to try for each page.
  std::unique_ptr<Load> Begin(std::span<const engine::PageKey> keys,
                              std::span<const engine::PageId> pages, Done done,
                              std::span<const engine::PageKey> aliases = {});

 private:
  using Clock = std::chrono::steady_clock;

  void ReadLoop(const std::stop_token& stop);
  bool Fill(Job& job, int index, PageCopier& copier, std::span<std::byte> buffer) const;
  void TimeoutLoop(const std::stop_token& stop);
  // The caller holds the lock.
  void Finish(const std::shared_ptr<Job>& job);

  const engine::KvCache& kv_;
  const Read read_;
  const Timeouts::Duration timeout_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  // The unfinished loads. They are served round-robin, so that a short one does not wait for a long
  // one.
  std::list<std::shared_ptr<Job>> jobs_;
  int active_reads_ = 0;
  Clock::time_point last_read_began_;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem::prefill
