#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::prefill {

// The file in which all writers of a disk cache count its bytes, so that none need list the folder
// for each entry. The count may be too high. It is locked for as long as this object lives.
class Tally {
 public:
  // Waits some seconds for another holder. On a file system without locks it goes on without one.
  static absl::StatusOr<Tally> Lock(const std::filesystem::path& root);

  // Nothing if the file is new or damaged.
  std::optional<uint64_t> Read() const;
  absl::Status Write(uint64_t bytes) const;

 private:
  explicit Tally(transport::Descriptor file) : file_(std::move(file)) {}

  transport::Descriptor file_;
};

}  // namespace tandem::prefill
