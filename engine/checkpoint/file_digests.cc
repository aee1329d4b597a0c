#include "engine/checkpoint/file_digests.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <spdlog/spdlog.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "engine/checkpoint/digest_memo.h"
#include "engine/checkpoint/hub_records.h"
#include "engine/checkpoint/sha256.h"
#include "kernels/host/machine.h"

namespace tandem::engine {
namespace {

absl::StatusOr<std::string> HashWholeFile(const CheckpointFile& file) {
  constexpr uint64_t kBufferBytes = uint64_t{4} << 20;
  const uint64_t size = file.version().size;
  std::vector<std::byte> buffer(std::min(size, kBufferBytes));
  Sha256 hash;
  for (uint64_t at = 0; at < size; at += kBufferBytes) {
    const std::span piece = std::span(buffer).first(std::min(kBufferBytes, size - at));
    RETURN_IF_ERROR(file.Read(at, piece));
    hash.Add(piece);
  }
  return hash.Finish();
}

// On tmpfs, a write through a mapping need not change the file's times.
bool TimesShowEveryWrite(const CheckpointFile& file) {
  struct statfs system {};
  return statfs(file.path().c_str(), &system) == 0 && system.f_type != TMPFS_MAGIC;
}

// Elsewhere, such a write changes them only if its page was clean. This makes all pages clean.
void FlushToDisk(const CheckpointFile& file) {
  fdatasync(transport::Descriptor(open(file.path().c_str(), O_RDONLY | O_CLOEXEC)).get());
}

// The way of one file to its digest.
class DigestJob {
 public:
  DigestJob(const CheckpointFile& file, const DigestOptions& options)
      : file_(file), options_(options) {}

  const CheckpointFile& file() const { return file_; }
  bool small() const { return file_.version().size < options_.min_remembered_bytes; }
  const std::optional<absl::StatusOr<std::string>>& result() const { return result_; }

  // Sets the result if it is known without hashing.
  absl::Status Recall() {
    if (small() || !TimesShowEveryWrite(file_)) return absl::OkStatus();
    std::optional<std::string> known = HubDigest(file_);
    if (!known) {
      ASSIGN_OR_RETURN(memo_,
                       DigestMemo::For(file_, options_.memo_folders.value_or(UserMemoFolders())));
      known = memo_->Read();
    }
    if (known) result_ = *known;
    return absl::OkStatus();
  }

  // Sets the result, unless another process is still hashing the file after `patience`.
  void Compute(std::chrono::milliseconds patience, bool must_finish) {
    if (result_) return;
    if (memo_) {
      const auto deadline = std::chrono::steady_clock::now() + patience;
      bool claimed = memo_->TryClaim();
      for (; !claimed && std::chrono::steady_clock::now() < deadline; claimed = memo_->TryClaim()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      }
      if (!claimed && !must_finish) return;
      if (const std::optional<std::string> known = memo_->Read()) result_ = *known;
    }
    if (!result_) Hash();
    memo_.reset();
  }

 private:
  void Hash() {
    if (!small() && options_.on_hash) {
      options_.on_hash(file_);
    } else if (!small()) {
      spdlog::info("hashing {} ({} MiB)", file_.path().string(), file_.version().size >> 20);
    }
    if (memo_) FlushToDisk(file_);
    result_ = HashWholeFile(file_);
    if (memo_ && result_->ok()) memo_->Write(**result_);
  }

  const CheckpointFile& file_;
  const DigestOptions& options_;
  std::optional<DigestMemo> memo_;
  std::optional<absl::StatusOr<std::string>> result_;
};

// Calls `work` for each job, on `threads` threads of which the caller's is one.
void ForEachJob(std::vector<DigestJob>& jobs, int threads, auto work) {
  std::atomic<size_t> next = 0;
  const auto run = [&] {
    for (size_t index = next++; index < jobs.size(); index = next++) work(jobs[index]);
  };
  std::vector<std::jthread> helpers;
  while (std::ssize(helpers) + 1 < threads) helpers.emplace_back(run);
  run();
}

}  // namespace

absl::StatusOr<DigestsByName> FileDigests(
    std::span<const std::shared_ptr<const CheckpointFile>> files, const DigestOptions& options) {
  std::vector<DigestJob> jobs;
  uint64_t unknown_bytes = 0;
  int unknown_files = 0;
  for (const auto& file : files) {
    file->AwaitClockTick();
    DigestJob& job = jobs.emplace_back(*file, options);
    RETURN_IF_ERROR(job.Recall());
    if (job.result()) continue;
    unknown_bytes += file->version().size;
    unknown_files += job.small() ? 0 : 1;
  }
  if (unknown_bytes > options.max_hashed_bytes) {
    return ResourceExhausted("{} MiB would have to be hashed", unknown_bytes >> 20);
  }
  // At least a few reads at once, to hide the disk's latency.
  const int threads = std::min(unknown_files, std::clamp(kernels::UsableCores(), 4, 32));
  // The first pass skips the files that other processes are hashing, and the second waits for them.
  ForEachJob(jobs, threads, [](DigestJob& job) { job.Compute({}, /*must_finish=*/false); });
  const auto deadline = std::chrono::steady_clock::now() + options.patience;
  ForEachJob(jobs, threads, [deadline](DigestJob& job) {
    const auto left = deadline - std::chrono::steady_clock::now();
    job.Compute(std::chrono::ceil<std::chrono::milliseconds>(left), /*must_finish=*/true);
  });
  DigestsByName digests;
  for (const DigestJob& job : jobs) {
    ASSIGN_OR_RETURN(digests[job.file().path().filename()], *job.result());
  }
  return digests;
}

std::string CombinedDigest(const DigestsByName& digests) {
  std::string listing;
  for (const auto& [name, digest] : digests) listing += fmt::format("{}  {}\n", digest, name);
  return Sha256::Of(listing);
}

}  // namespace tandem::engine
