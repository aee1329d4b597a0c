// The SHA-256 of a checkpoint's files, at the cost of reading each large file at most once.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint_file.h"

namespace tandem::engine {

struct DigestOptions {
  // If more than this would have to be read, the result is ResourceExhausted instead.
  uint64_t max_hashed_bytes = UINT64_MAX;
  // Smaller files are hashed every time, which takes less than a tenth of a second.
  uint64_t min_remembered_bytes = uint64_t{64} << 20;
  // Unset: UserMemoFolders().
  std::optional<std::vector<std::filesystem::path>> memo_folders;
  // How long to wait for a file that another process is hashing, which may be frozen.
  std::chrono::milliseconds patience = std::chrono::minutes(10);
  // Called on any thread before a file that is not small is hashed. If it is empty, that is logged.
  std::function<void(const CheckpointFile&)> on_hash;
};

// Digests in hex, by the names of their files.
using DigestsByName = std::map<std::string, std::string>;

// A digest comes from the hub's client or from a memo if either holds for this version of the file.
// The other files are hashed in parallel and remembered. Processes that do so at the same time
// divide the files among themselves.
absl::StatusOr<DigestsByName> FileDigests(
    std::span<const std::shared_ptr<const CheckpointFile>> files,
    const DigestOptions& options = {});

// One digest for several files: that of what `sha256sum` prints for them, in the order of their
// names.
std::string CombinedDigest(const DigestsByName& digests);

}  // namespace tandem::engine
