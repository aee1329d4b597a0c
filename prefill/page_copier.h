#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/kv_cache.h"

namespace tandem::prefill {

// Copies a page to or from host memory, where its blocks of all paged cache groups lie one after
// another. State groups are left out. One thread uses it, and the cache must outlive it.
class PageCopier {
 public:
  explicit PageCopier(const engine::KvCache& kv) : kv_(kv) {}

  // The size that `host` must have.
  size_t bytes() const { return kv_.layout().page_bytes(); }

  absl::Status Read(engine::PageId page, std::span<std::byte> host);
  absl::Status Write(engine::PageId page, std::span<const std::byte> host);

 private:
  std::vector<std::span<std::byte>> Blocks(engine::PageId page) const;
  absl::Status EnsureStagingBuffer();

  const engine::KvCache& kv_;
  std::unique_ptr<StagingBuffer> staging_;
};

}  // namespace tandem::prefill
