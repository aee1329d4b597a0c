// One version of one of a checkpoint's files.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <memory>
#include <span>

#include "base/status.h"

namespace tandem::engine {

using FileTime = std::chrono::sys_time<std::chrono::nanoseconds>;

FileTime ToFileTime(const timespec& time);

// Every write moves `changed` (the ctime) to the present, and no program can set it back. So the
// version also changes under `cp -p` and `touch -r`, and when a new file gets an old inode.
struct FileVersion {
  bool operator==(const FileVersion&) const = default;

  uint64_t inode = 0;
  uint64_t size = 0;
  FileTime modified;
  FileTime changed;
};

// Gives the bytes that a file had when it was opened, or else an error that names it. It copies
// them, since a mapping would follow later writes, and would raise SIGBUS if the file were cut. It
// holds no descriptor. Thread-safe.
class CheckpointFile {
 public:
  // Follows symbolic links.
  static absl::StatusOr<std::shared_ptr<const CheckpointFile>> Open(std::filesystem::path path);

  CheckpointFile(std::filesystem::path path, const FileVersion& version)
      : path_(std::move(path)), version_(version) {}

  const std::filesystem::path& path() const { return path_; }
  const FileVersion& version() const { return version_; }

  // Returns DataLoss if the file had fewer than `size` bytes.
  absl::Status CheckReaches(uint64_t size) const;
  // Fills `bytes`. Returns DataLoss if the file is too short, or has changed or been replaced.
  absl::Status Read(uint64_t offset, std::span<std::byte> bytes) const;

  // Writes within one tick of the file system's clock get the same time. If the file has changed
  // lately, this waits out that tick, so that any later write changes the version.
  void AwaitClockTick() const;

 private:
  absl::Status CutOff(uint64_t size, uint64_t needed) const;

  std::filesystem::path path_;
  FileVersion version_;
  std::chrono::steady_clock::time_point opened_ = std::chrono::steady_clock::now();
};

}  // namespace tandem::engine
