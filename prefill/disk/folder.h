#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "base/status.h"
#include "engine/page_pool.h"
#include "prefill/disk/entry.h"
#include "transport/socket.h"
#include "worker/options.h"

namespace tandem::prefill {

// The entries of a disk cache, within a size limit. Any number of threads, processes and machines
// may use one folder at once, and it may be emptied or deleted at any time. Every call may block.
class CacheFolder {
 public:
  using Time = std::filesystem::file_time_type;

  // A `limit` is recorded in the folder. Without one, the recorded limit holds. If there is none
  // either, it is `default_limit`, or enough for all that the folder holds if that is more.
  CacheFolder(const std::filesystem::path& folder, std::optional<uint64_t> limit,
              uint64_t default_limit = worker::kDefaultDiskCacheSize)
      : root_(FormatRoot(folder)), given_limit_(limit), default_limit_(default_limit) {}

  // The limit that holds, as far as can be told without a lock and without listing the files.
  uint64_t ExpectedLimit() const;

  absl::Status Create() const;
  // Records the given limit. Removes the temporary files of dead writers, and the oldest entries
  // beyond the limit.
  absl::Status Clean() const;

  absl::Status Read(const engine::PageKey& key, std::span<std::byte> page) const;
  // `used` is the entry's time of last use. The least recently used entries are evicted for it.
  absl::Status Write(const engine::PageKey& key, std::span<const std::byte> page, Time used) const;
  // Sets the entry's time of last use. Returns false if there is no such entry.
  bool Touch(const engine::PageKey& key, Time used) const;
  void Remove(const engine::PageKey& key) const;

 private:
  // The limit that holds now. The caller holds the size counter's lock, and has read `tally` from
  // it.
  uint64_t SettleLimit(std::optional<uint64_t> tally) const;
  // The limit of a folder that holds `bytes` and has no recorded one.
  uint64_t LimitToKeep(uint64_t bytes) const;
  // Makes room for `bytes` within the limit, and creates a temporary file of that size.
  absl::StatusOr<transport::Descriptor> CreateTemporary(const std::filesystem::path& temporary,
                                                        uint64_t bytes) const;
  // Evicts a tenth of the entries, so that new ones find room on a disk that is full.
  absl::Status Shrink() const;
  // Removes the oldest entries until at most `max_bytes` are left, and returns how many bytes are
  // left.
  uint64_t EvictDownTo(uint64_t max_bytes) const;

  const std::filesystem::path root_;
  const std::optional<uint64_t> given_limit_;
  const uint64_t default_limit_;
};

}  // namespace tandem::prefill
