#include "engine/checkpoint/checkpoint_file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

namespace tandem::engine {
namespace {

absl::Status CannotRead(const std::filesystem::path& path) {
  return NotFound("cannot read {}: {}", path.string(), ErrnoText(errno));
}

// Calls `use` with the open file, and then returns the file's version. Opening makes a network file
// system ask its server for the times, which stat alone may not.
absl::StatusOr<FileVersion> VersionAfter(const std::filesystem::path& path, auto use) {
  // With O_NONBLOCK, a pipe in the file's place does not block.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return CannotRead(path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat status {};
  if (!use(file) || fstat(file, &status) != 0) return CannotRead(path);
  if (!S_ISREG(status.st_mode)) return InvalidArgument("{} is not a regular file", path.string());
  return FileVersion{status.st_ino, static_cast<uint64_t>(status.st_size),
                     ToFileTime(status.st_mtim), ToFileTime(status.st_ctim)};
}

}  // namespace

FileTime ToFileTime(const timespec& time) {
  return FileTime(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

absl::StatusOr<std::shared_ptr<const CheckpointFile>> CheckpointFile::Open(
    std::filesystem::path path) {
  ASSIGN_OR_RETURN(const FileVersion version, VersionAfter(path, [](int) { return true; }));
  return std::make_shared<const CheckpointFile>(std::move(path), version);
}

absl::Status CheckpointFile::CheckReaches(uint64_t size) const {
  return version_.size >= size ? absl::OkStatus() : CutOff(version_.size, size);
}

absl::Status CheckpointFile::Read(uint64_t offset, std::span<std::byte> bytes) const {
  const uint64_t end = offset + bytes.size();
  const auto fill = [&](int file) {
    while (!bytes.empty()) {
      const ssize_t count =
          pread(file, bytes.data(), bytes.size(), static_cast<off_t>(end - bytes.size()));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) bytes = bytes.subspan(count);
    }
    return true;
  };
  // A write sets the times before it changes a byte, so a look after the read misses none.
  ASSIGN_OR_RETURN(const FileVersion now, VersionAfter(path_, fill));
  if (!bytes.empty()) return CutOff(now.size, end);
  if (now.size < version_.size) return CutOff(now.size, version_.size);
  if (now == version_) return absl::OkStatus();
  return DataLoss("{} changed while it was being read; start again once it is complete",
                  path_.string());
}

void CheckpointFile::AwaitClockTick() const {
  using std::chrono_literals::operator""ms;
  // The margin allows for a file server whose clock is behind this machine's.
  constexpr std::chrono::minutes kLately{1};
  if (version_.changed < std::chrono::system_clock::now() - kLately) return;
  // Linux ticks at least every 10 ms. Some file systems count only seconds, or pairs of them.
  const bool whole_seconds = version_.changed.time_since_epoch() % 1000ms == 0ms;
  std::this_thread::sleep_until(opened_ + (whole_seconds ? 2000ms : 20ms));
}

absl::Status CheckpointFile::CutOff(uint64_t size, uint64_t needed) const {
  return DataLoss("{} is cut off: it has {} bytes and needs {}; download it again", path_.string(),
                  size, needed);
}

}  // namespace tandem::engine
