#include "transport/kv/rdma/choices.h"

#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <utility>

namespace tandem::transport {
namespace {

ptrdiff_t SharedBridges(const std::filesystem::path& a, const std::filesystem::path& b) {
  return std::distance(a.begin(), std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first);
}

int GidPreference(const ibv_gid_entry& entry) {
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 0;
  const auto address = std::bit_cast<in6_addr>(entry.gid);
  if (IN6_IS_ADDR_V4MAPPED(&address)) return 3;
  return IN6_IS_ADDR_LINKLOCAL(&address) ? 1 : 2;
}

}  // namespace

int NearestNic(std::span<const PciLocation> nics, const PciLocation& target, int spread) {
  const auto nearness = [&](const PciLocation& nic) {
    return std::pair(SharedBridges(nic.path, target.path), nic.numa_node == target.numa_node);
  };
  const auto best = nearness(std::ranges::max(nics, {}, nearness));
  std::vector<int> nearest;
  for (int i = 0; i < std::ssize(nics); ++i) {
    if (nearness(nics[i]) == best) nearest.push_back(i);
  }
  return nearest[spread % nearest.size()];
}

std::optional<ibv_gid_entry> ChooseGid(std::span<const ibv_gid_entry> table, int port) {
  std::optional<ibv_gid_entry> best;
  for (const ibv_gid_entry& entry : table) {
    if (std::cmp_not_equal(entry.port_num, port)) continue;
    if (!best || GidPreference(entry) > GidPreference(*best)) best = entry;
  }
  return best;
}

std::vector<BlockCopy> MergeBlocks(std::span<const int> from, std::span<const int> to,
                                   int max_count) {
  std::vector<BlockCopy> copies;
  for (size_t i = 0; i < from.size(); ++i) {
    const bool contiguous = i > 0 && from[i] == from[i - 1] + 1 && to[i] == to[i - 1] + 1;
    if (!contiguous || copies.back().count == max_count) copies.push_back({from[i], to[i]});
    ++copies.back().count;
  }
  return copies;
}

}  // namespace tandem::transport
