#include "prefill/disk/reader.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <shared_mutex>

#include "prefill/page_copier.h"

namespace tandem::prefill {
namespace {

// This many parallel reads hide a network file system's round trips.
constexpr int kReaderThreads = 4;

}  // namespace

struct DiskReader::Job {
  bool has_work() const { return next < end; }

  const std::vector<engine::PageKey> keys;
  const std::vector<engine::PageId> pages;
  const Done done;
  const std::vector<engine::PageKey> aliases;

  // The reader's lock guards these. The pages before `filled_prefix` are filled, `next` is the next
  // to be read, and those from `end` on are not wanted.
  int next = 0;
  int end = static_cast<int>(keys.size());
  int filled_prefix = 0;
  std::vector<bool> filled = std::vector<bool>(keys.size());
  Clock::time_point last_progress = Clock::now();

  // A thread holds this shared while it writes a page, and exclusively to set `finished`.
  std::shared_mutex writing;
  bool finished = false;
};

DiskReader::Load::~Load() {
  const std::lock_guard lock(reader_.mutex_);
  reader_.Finish(job_);
}

DiskReader::DiskReader(const engine::KvCache& kv, Read read, Timeouts::Duration timeout)
    : kv_(kv), read_(std::move(read)), timeout_(timeout) {
  for (int i = 0; i < kReaderThreads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { ReadLoop(stop); });
  }
  threads_.emplace_back([this](const std::stop_token& stop) { TimeoutLoop(stop); });
}

std::unique_ptr<DiskReader::Load> DiskReader::Begin(std::span<const engine::PageKey> keys,
                                                    std::span<const engine::PageId> pages,
                                                    Done done,
                                                    std::span<const engine::PageKey> aliases) {
  TANDEM_CHECK(aliases.empty() || aliases.size() == keys.size());
  TANDEM_CHECK(!keys.empty() && keys.size() == pages.size());
  const std::lock_guard lock(mutex_);
  if (active_reads_ == kReaderThreads && Clock::now() - last_read_began_ >= timeout_)
    return nullptr;
  jobs_.emplace_back(new Job{{keys.begin(), keys.end()},
                             {pages.begin(), pages.end()},
                             std::move(done),
                             {aliases.begin(), aliases.end()}});
  changed_.notify_all();
  return std::make_unique<Load>(*this, jobs_.back());
}

void DiskReader::ReadLoop(const std::stop_token& stop) {
  PageCopier copier(kv_);
  std::vector<std::byte> buffer(copier.bytes());
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return std::ranges::any_of(jobs_, &Job::has_work); })) {
    jobs_.splice(jobs_.end(), jobs_, std::ranges::find_if(jobs_, &Job::has_work));
    const std::shared_ptr<Job> job = jobs_.back();
    const int index = job->next++;
    ++active_reads_;
    last_read_began_ = Clock::now();
    lock.unlock();
    const bool filled = Fill(*job, index, copier, buffer);
    lock.lock();
    --active_reads_;
    job->filled[index] = filled;
    job->last_progress = Clock::now();
    if (!filled) job->end = std::min(job->end, index);
    while (job->filled_prefix < job->end && job->filled[job->filled_prefix]) ++job->filled_prefix;
    if (job->filled_prefix == job->end) Finish(job);
  }
}

bool DiskReader::Fill(Job& job, int index, PageCopier& copier, std::span<std::byte> buffer) const {
  const bool found =
      read_(job.keys[index], buffer) || (!job.aliases.empty() && read_(job.aliases[index], buffer));
  if (!found) return false;
  const std::shared_lock lock(job.writing);
  return !job.finished && copier.Write(job.pages[index], buffer).ok();
}

void DiskReader::TimeoutLoop(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
    const std::shared_ptr<Job> slowest = *std::ranges::min_element(jobs_, {}, &Job::last_progress);
    const Clock::time_point deadline = slowest->last_progress + timeout_;
    if (Clock::now() < deadline) {
      changed_.wait_until(lock, stop, deadline, [] { return false; });
      continue;
    }
    spdlog::warn("the disk cache gave no page for {} ms; computing instead", timeout_.count());
    Finish(slowest);
  }
}

void DiskReader::Finish(const std::shared_ptr<Job>& job) {
  if (jobs_.remove(job) == 0) return;
  {
    const std::lock_guard lock(job->writing);
    job->finished = true;
  }
  job->done(job->filled_prefix);
}

}  // namespace tandem::prefill
