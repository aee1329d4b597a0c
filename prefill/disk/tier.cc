#include "prefill/disk/tier.h"

#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>

#include "prefill/disk/entry.h"

namespace tandem::prefill {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPauseAfterError{250};
constexpr std::chrono::seconds kErrorLogInterval{30};
constexpr std::chrono::seconds kExitTimeout{10};
constexpr size_t kMinBacklogBytes = size_t{256} << 20;

// A page is useful only with all the pages before it. So a prompt's later pages count as older, and
// are evicted first.
CacheFolder::Time UsedAt(CacheFolder::Time prompt, int index) {
  return prompt - std::chrono::microseconds(index);
}

}  // namespace

DiskTier::TaskThread::TaskThread()
    : thread_([this] {
        // With SIGXFSZ blocked, a write past `ulimit -f` is an ordinary error.
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGXFSZ);
        pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        while (running_) tasks_.Run(/*wait=*/true);
      }) {}

DiskTier::TaskThread::~TaskThread() {
  Post([this] { running_ = false; });
}

absl::StatusOr<std::unique_ptr<DiskTier>> DiskTier::Open(DiskTierOptions options,
                                                         engine::KvCache& kv,
                                                         worker::Inbox& inbox) {
  const size_t entry_bytes = kEntryHeaderBytes + kv.layout().page_bytes();
  const CacheFolder folder(options.folder, options.max_bytes);
  const uint64_t limit = folder.ExpectedLimit();
  if (limit < entry_bytes) {
    return InvalidArgument("--disk-cache-size: {} bytes hold no page of {} tokens, which takes {}",
                           limit, kPageTokens, entry_bytes);
  }
  // A disk that is full now may have room later.
  const absl::Status created = folder.Create();
  if (!absl::IsResourceExhausted(created)) RETURN_IF_ERROR(Annotate(created, "--disk-cache"));
  spdlog::info("caching KV in {}, up to {} MiB, for {}", options.folder.string(), limit >> 20,
               options.kv_origin);
  const auto capacity = static_cast<int64_t>(limit / entry_bytes);
  return std::unique_ptr<DiskTier>(new DiskTier(std::move(options), capacity, kv, inbox));
}

DiskTier::DiskTier(DiskTierOptions options, int64_t capacity, engine::KvCache& kv,
                   worker::Inbox& inbox)
    : options_(std::move(options)),
      capacity_(capacity),
      kv_(kv),
      inbox_(inbox),
      folder_(options_.folder, options_.max_bytes),
      copier_(kv),
      max_backlog_bytes_(
          std::max(kMinBacklogBytes, 2 * copier_.bytes() * PagesFor(options_.max_step_tokens))),
      reader_(
          kv, [this](const auto& key, auto page) { return Read(key, page); },
          options_.read_timeout) {
  disk_thread_.Post([this] { ReportError(folder_.Clean()); });
}

DiskTier::~DiskTier() {
  watchdog_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    for (size_t before = backlog_bytes_;; before = backlog_bytes_) {
      std::condition_variable_any().wait_for(lock, stop, kExitTimeout, [] { return false; });
      if (stop.stop_requested()) return;
      if (backlog_bytes_ != before) continue;
      spdlog::error("the disk cache has not answered for {} s", kExitTimeout.count());
      std::_Exit(1);
    }
  });
}

bool DiskTier::Read(const engine::PageKey& key, std::span<std::byte> page) {
  const absl::Status status = folder_.Read(key, page);
  if (!absl::IsNotFound(status)) ReportError(status);
  return status.ok();
}

void DiskTier::Store(const engine::PageLease& lease, std::span<const engine::PageKey> keys,
                     const std::vector<int>& indexes, CacheFolder::Time used) {
  if (indexes.empty()) return;
  held_.push_back(lease.Share(indexes.back() + 1));
  for (const int index : indexes) {
    copy_thread_.Post([this, page = lease.pages()[index], key = keys[index],
                       used = UsedAt(used, index)] { CopyOut(page, key, used); });
  }
  copy_thread_.Post([this] { inbox_.Post([this] { held_.pop_front(); }); });
}

void DiskTier::CopyOut(engine::PageId page, const engine::PageKey& key, CacheFolder::Time used) {
  if (backlogged()) return ReportError(Unavailable("the disk is slower than prefill"));
  std::vector<std::byte> bytes(copier_.bytes());
  if (const absl::Status read = copier_.Read(page, bytes); !read.ok()) return ReportError(read);
  PostToDisk(copier_.bytes(), [this, key, used, bytes = std::move(bytes)] {
    if (steady_clock::now() < next_write_) return options_.on_error();
    const absl::Status status = folder_.Write(key, bytes, used);
    if (status.ok()) return options_.on_write();
    next_write_ = steady_clock::now() + kPauseAfterError;
    ReportError(status);
  });
}

void DiskTier::Refresh(std::span<const engine::PageKey> keys, CacheFolder::Time used,
                       std::span<const engine::PageKey> aliases) {
  if (keys.empty() || backlogged()) return;
  const auto touch = [this, used, keys = std::vector(keys.begin(), keys.end()),
                      aliases = std::vector(aliases.begin(), aliases.end())] {
    std::vector<int> missing;
    for (int i = 0; i < std::ssize(keys); ++i) {
      const bool stored = folder_.Touch(keys[i], UsedAt(used, i)) ||
                          (!aliases.empty() && folder_.Touch(aliases[i], UsedAt(used, i)));
      if (!stored) missing.push_back(i);
    }
    if (missing.empty()) return;
    inbox_.Post([this, used, keys, missing]() mutable {
      const engine::PageLease lease = kv_.pool().MatchPrefix(keys);
      std::erase_if(missing, [&](int index) { return index >= lease.size(); });
      Store(lease, keys, missing, used);
    });
  };
  // It passes through both threads, so that it runs after the writes of these entries.
  copy_thread_.Post([this, touch, bytes = keys.size_bytes()] { PostToDisk(bytes, touch); });
}

void DiskTier::Discard(std::span<const engine::PageKey> keys) {
  const auto remove = [this, keys = std::vector(keys.begin(), keys.end())] {
    for (const engine::PageKey& key : keys) folder_.Remove(key);
  };
  copy_thread_.Post([this, remove, bytes = keys.size_bytes()] { PostToDisk(bytes, remove); });
}

void DiskTier::PostToDisk(size_t bytes, std::function<void()> task) {
  backlog_bytes_ += bytes;
  disk_thread_.Post([this, bytes, task = std::move(task)] {
    task();
    backlog_bytes_ -= bytes;
  });
}

void DiskTier::ReportError(const absl::Status& error) {
  if (error.ok()) return;
  if (const auto now = steady_clock::now(); now >= next_error_log_.load()) {
    next_error_log_ = now + kErrorLogInterval;
    spdlog::warn("the disk cache loses pages: {}", Message(error));
  }
  options_.on_error();
}

}  // namespace tandem::prefill
