#include "base/cache_group.h"

#include <xxhash.h>

#include <algorithm>
#include <limits>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace tandem {

CacheLayout::CacheLayout(std::vector<CacheGroup> groups) : groups_(std::move(groups)) {
  TANDEM_CHECK(std::ranges::is_sorted(groups_, {}, &CacheGroup::drafter));
  TANDEM_CHECK(std::ranges::any_of(
      groups_, [](const CacheGroup& group) { return group.paged() && !group.drafter; }));
  std::vector<std::string_view> formats;
  uint64_t hash = 0;
  bool alike = true;
  for (const CacheGroup& group : groups_) {
    TANDEM_CHECK(group.row_bytes > 0 && group.tokens_per_row > 0);
    (group.paged() ? page_bytes_ : state_bytes_) += group.block_bytes();
    const std::string fields = fmt::format("{} {} {} {}", group.paged(), group.row_bytes,
                                           group.tokens_per_row, group.format);
    hash = XXH3_64bits_withSeed(fields.data(), fields.size(), hash);
    alike = alike && group.paged() && group.tokens_per_row == 1 &&
            group.row_bytes == groups_[0].row_bytes && group.format == groups_[0].format;
    signature_ = alike ? group.block_bytes() : hash;
    if (group.drafter) continue;
    ++target_groups_;
    uniform_ = alike;
    target_signature_ = signature_;
    if (std::ranges::count(formats, group.format) > 0) continue;
    format_ += (formats.empty() ? "" : "+") + group.format;
    formats.push_back(group.format);
  }
}

std::vector<size_t> CacheLayout::Offsets(int pages, int state_slots) const {
  std::vector<size_t> offsets{0};
  for (const CacheGroup& group : groups_) {
    const size_t bytes = group.block_bytes() * (group.paged() ? pages : state_slots);
    offsets.push_back(offsets.back() + (bytes + kAlignment - 1) / kAlignment * kAlignment);
  }
  return offsets;
}

int CacheLayout::MaxPages(uint64_t bytes, int state_slots) const {
  constexpr uint64_t kMaxPages = std::numeric_limits<int32_t>::max() / kPageTokens;
  const uint64_t for_pages = bytes - std::min<uint64_t>(bytes, MemoryBytes(0, state_slots));
  int pages = static_cast<int>(std::min(for_pages / page_bytes_, kMaxPages));
  // The padding between groups may leave no room for the last few.
  while (pages > 0 && MemoryBytes(pages, state_slots) > bytes) --pages;
  return pages;
}

}  // namespace tandem
