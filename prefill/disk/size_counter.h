#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::prefill {

// The file in which all writers of a disk cache count its bytes, so that they need not list the
// folder for each entry. Format 1 names it "tally". The count may be too high. The file is locked
// for as long as this object lives.
class SizeCounter {
 public:
  // Waits a few seconds for another holder. On a file system without locks, it goes on unlocked.
  static absl::StatusOr<SizeCounter> Lock(const std::filesystem::path& root);

  // Returns nothing if the file is new or damaged.
  std::optional<uint64_t> Read() const;
  absl::Status Write(uint64_t bytes) const;

 private:
  explicit SizeCounter(transport::Descriptor file) : file_(std::move(file)) {}

  transport::Descriptor file_;
};

// Reads the count without the lock, so it may be outdated.
std::optional<uint64_t> PeekAtSize(const std::filesystem::path& root);

// The file "limit" holds the size limit for the workers that were given none. Reading it returns
// nothing if it is missing or damaged. A writer must hold the counter's lock.
std::optional<uint64_t> ReadRecordedLimit(const std::filesystem::path& root);
absl::Status RecordLimit(const std::filesystem::path& root, uint64_t bytes);

}  // namespace tandem::prefill
