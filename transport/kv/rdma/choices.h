// The rdma link's decisions, apart from the hardware that they are about.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tandem::transport {

// Where a device is plugged in.
struct BusPlace {
  // Its folder under /sys/devices, which names each PCI bridge above it. May be empty.
  std::string path;
  int numa_node = -1;
};

// The index of a card that shares the most bridges with `target`, or else its NUMA node. `spread`
// chooses among equals.
int NearestCard(std::span<const BusPlace> cards, const BusPlace& target, int spread);

// The GID that a port sends from. RoCE v1 does not cross routers and a link-local address is no use
// beyond a switch, so v2 with an IPv4 address is best, and then v2 with a global IPv6 one.
std::optional<ibv_gid_entry> ChooseGid(std::span<const ibv_gid_entry> table, int port);

struct PageCopy {
  int from = 0;
  int to = 0;
  int count = 0;

  bool operator==(const PageCopy&) const = default;
};

// One copy for each run of at most `most` pages that are neighbours at both ends.
std::vector<PageCopy> MergePages(std::span<const int> from, std::span<const int> to, int most);

}  // namespace tandem::transport
