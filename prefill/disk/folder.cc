#include "prefill/disk/folder.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "prefill/disk/size_counter.h"

namespace tandem::prefill {
namespace {

namespace fs = std::filesystem;

// A temporary file this old has lost its writer.
constexpr std::chrono::minutes kMaxTemporaryAge{1};

struct CacheFile {
  fs::path path;
  FileKind kind;
  uint64_t bytes;
  std::chrono::sys_time<std::chrono::nanoseconds> used;
};

// Lists the files that have the name of an entry or of a temporary file. Symbolic links are not
// followed.
std::vector<CacheFile> ListCacheFiles(const fs::path& root) {
  std::vector<CacheFile> files;
  for (int shard = 0; shard < 256; ++shard) {
    const fs::path folder = root / fmt::format("{:02x}", shard);
    std::error_code error;
    if (!fs::is_directory(fs::symlink_status(folder, error))) continue;
    for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
      const FileKind kind = KindByName(*file);
      struct stat status {};
      if (kind == FileKind::kForeign || lstat(file->path().c_str(), &status) != 0 ||
          !S_ISREG(status.st_mode)) {
        continue;
      }
      const std::chrono::sys_seconds second{std::chrono::seconds(status.st_mtim.tv_sec)};
      files.push_back({*file, kind, static_cast<uint64_t>(status.st_size),
                       second + std::chrono::nanoseconds(status.st_mtim.tv_nsec)});
    }
  }
  return files;
}

// KV reveals its prompt, so other users get no access.
absl::Status MakeFolder(const fs::path& path) {
  return mkdir(path.c_str(), 0770) == 0 || errno == EEXIST ? absl::OkStatus()
                                                           : FileError("create", path);
}

// Evicting lists every file, so each time it makes room for many entries.
uint64_t NineTenths(uint64_t bytes) { return bytes - bytes / 10; }

}  // namespace

uint64_t CacheFolder::LimitToKeep(uint64_t bytes) const {
  // An eviction goes down to nine tenths of the limit, which must still hold all these bytes.
  return bytes > default_limit_ ? bytes + bytes / 8 : default_limit_;
}

uint64_t CacheFolder::ExpectedLimit() const {
  if (given_limit_) return *given_limit_;
  return ReadRecordedLimit(root_).value_or(LimitToKeep(PeekAtSize(root_).value_or(0)));
}

uint64_t CacheFolder::SettleLimit(std::optional<uint64_t> tally) const {
  const std::optional<uint64_t> recorded = ReadRecordedLimit(root_);
  // If recording fails, the limit of the other workers follows from the folder's size.
  if (given_limit_) {
    if (recorded < given_limit_) RecordLimit(root_, *given_limit_).IgnoreError();
    return *given_limit_;
  }
  if (recorded) {
    const uint64_t bytes = tally ? 0 : EvictDownTo(UINT64_MAX);
    if (bytes <= *recorded) return *recorded;
    // Entries were copied in, or written by a release that records no limit.
    const uint64_t limit = LimitToKeep(bytes);
    RecordLimit(root_, limit).IgnoreError();
    return limit;
  }
  if (tally && *tally <= default_limit_) return default_limit_;
  const uint64_t limit = LimitToKeep(EvictDownTo(UINT64_MAX));
  if (limit > default_limit_) RecordLimit(root_, limit).IgnoreError();
  return limit;
}

absl::Status CacheFolder::Create() const {
  std::error_code ignored;  // The next line gives the cause.
  fs::create_directories(root_.parent_path(), ignored);
  return MakeFolder(root_);
}

absl::Status CacheFolder::Clean() const {
  ASSIGN_OR_RETURN(const SizeCounter counter, SizeCounter::Lock(root_));
  const std::optional<uint64_t> before = counter.Read();
  if (given_limit_) RecordLimit(root_, *given_limit_).IgnoreError();
  // The files are counted, since the tally of a folder that was copied together may be too low.
  const uint64_t limit = SettleLimit(std::nullopt);
  const uint64_t after = EvictDownTo(limit);
  if (given_limit_ && before > limit) {
    spdlog::warn("the disk cache had {} MiB, and is cut to {} MiB (--disk-cache-size)",
                 *before >> 20, after >> 20);
  }
  return counter.Write(after);
}

absl::Status CacheFolder::Read(const engine::PageKey& key, std::span<std::byte> page) const {
  return ReadEntry(root_, key, page);
}

absl::Status CacheFolder::Write(const engine::PageKey& key, std::span<const std::byte> page,
                                Time used) const {
  const fs::path entry = EntryPath(root_, key);
  const fs::path temporary = TemporaryPath(entry);
  const auto publish = [&]() -> absl::Status {
    {
      ASSIGN_OR_RETURN(const auto file,
                       CreateTemporary(temporary, kEntryHeaderBytes + page.size()));
      RETURN_IF_ERROR(WriteEntry(file.get(), key, page));
    }
    // There is no fsync. If the machine crashes, the checksum finds a torn entry.
    return rename(temporary.c_str(), entry.c_str()) == 0 ? absl::OkStatus()
                                                         : FileError("name", entry);
  };
  absl::Status status = publish();
  if (status.ok()) {
    Touch(key, used);
    return status;
  }
  unlink(temporary.c_str());
  if (absl::IsResourceExhausted(status)) Shrink().IgnoreError();
  return status;
}

absl::StatusOr<transport::Descriptor> CacheFolder::CreateTemporary(const fs::path& temporary,
                                                                   uint64_t bytes) const {
  if (!MakeFolder(temporary.parent_path()).ok()) {
    RETURN_IF_ERROR(Create());
    RETURN_IF_ERROR(MakeFolder(temporary.parent_path()));
  }
  ASSIGN_OR_RETURN(const SizeCounter counter, SizeCounter::Lock(root_));
  std::optional<uint64_t> total = counter.Read();
  const uint64_t limit = SettleLimit(total);
  if (limit < bytes) return Unavailable("its limit of {} bytes holds no page", limit);
  if (!total || *total > limit - bytes) {
    total = EvictDownTo(std::min(NineTenths(limit), limit - bytes));
  }
  RETURN_IF_ERROR(counter.Write(*total + bytes));
  // The file gets its full size before the lock is released, so that the next eviction counts it.
  transport::Descriptor file(
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0660));
  if (!file.valid() || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
    return FileError("create", temporary);
  }
  return file;
}

absl::Status CacheFolder::Shrink() const {
  ASSIGN_OR_RETURN(const SizeCounter counter, SizeCounter::Lock(root_));
  return counter.Write(EvictDownTo(EvictDownTo(UINT64_MAX) / 10 * 9));
}

bool CacheFolder::Touch(const engine::PageKey& key, Time used) const {
  const fs::path entry = EntryPath(root_, key);
  std::error_code error;
  fs::last_write_time(entry, used, error);
  // Only its owner may give a file a time other than the present.
  return !error || utimensat(AT_FDCWD, entry.c_str(), nullptr, 0) == 0 || errno != ENOENT;
}

void CacheFolder::Remove(const engine::PageKey& key) const {
  unlink(EntryPath(root_, key).c_str());
}

uint64_t CacheFolder::EvictDownTo(uint64_t max_bytes) const {
  std::vector<CacheFile> files = ListCacheFiles(root_);
  std::ranges::sort(files, {}, &CacheFile::used);
  uint64_t total = 0;
  for (const CacheFile& file : files) total += file.bytes;
  const auto stale = std::chrono::system_clock::now() - kMaxTemporaryAge;
  for (const CacheFile& file : files) {
    const bool temporary = file.kind == FileKind::kTemporary;
    if (total <= max_bytes && !(temporary && file.used < stale)) continue;
    // A file that only has an entry's name stays, and does not count.
    const bool ours = temporary || HasEntryHeader(file.path);
    if (!ours || unlink(file.path.c_str()) == 0 || errno == ENOENT) total -= file.bytes;
  }
  return total;
}

}  // namespace tandem::prefill
