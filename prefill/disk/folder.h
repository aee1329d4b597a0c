#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "base/status.h"
#include "engine/page_pool.h"
#include "transport/socket.h"

namespace tandem::prefill {

// The entries of a disk cache, within a size limit. Any number of threads, processes and machines
// may use one folder at once, and it may be emptied or deleted at any time. Every call may block.
class CacheFolder {
 public:
  using Time = std::filesystem::file_time_type;

  CacheFolder(const std::filesystem::path& folder, uint64_t limit)
      : root_(folder / "tandem-kv-1"), limit_(limit) {}

  absl::Status Create() const;
  // Removes the temporary files of dead writers, and the oldest entries beyond the limit.
  absl::Status Clean() const;

  absl::Status Read(const engine::PageKey& key, std::span<std::byte> page) const;
  // `used` is the entry's time of last use. The least recently used entries are evicted for it.
  absl::Status Write(const engine::PageKey& key, std::span<const std::byte> page, Time used) const;
  // Sets the entry's time of last use. Returns false if there is no such entry.
  bool Touch(const engine::PageKey& key, Time used) const;
  void Remove(const engine::PageKey& key) const;

 private:
  // Makes room for `bytes` within the limit, and creates a temporary file of that size.
  absl::StatusOr<transport::Descriptor> CreateTemporary(const std::filesystem::path& temporary,
                                                        uint64_t bytes) const;
  // Evicts a tenth of the entries, so that new ones find room on a disk that is full.
  absl::Status Shrink() const;
  // Removes the oldest entries until at most `max_bytes` are left, and returns how many bytes are
  // left.
  uint64_t EvictDownTo(uint64_t max_bytes) const;

  const std::filesystem::path root_;
  const uint64_t limit_;
};

}  // namespace tandem::prefill
