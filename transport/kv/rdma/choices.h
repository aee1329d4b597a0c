// The rdma link's decisions, as plain functions that need no hardware.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tandem::transport {

// Where a device is plugged in.
struct PciLocation {
  // Its folder under /sys/devices, which names each PCI bridge above it. May be empty.
  std::string path;
  int numa_node = -1;
};

// The index of a NIC that shares the most PCI bridges with `target`, or else its NUMA node.
// `spread` chooses among equals.
int NearestNic(std::span<const PciLocation> nics, const PciLocation& target, int spread);

// The GID that a port sends from. RoCE v1 does not cross routers and a link-local address is
// useless beyond a switch, so v2 with an IPv4 address is best, and then v2 with a global IPv6 one.
std::optional<ibv_gid_entry> ChooseGid(std::span<const ibv_gid_entry> table, int port);

// `count` contiguous blocks, by the ids of the first at each end.
struct BlockCopy {
  int from = 0;
  int to = 0;
  int count = 0;

  bool operator==(const BlockCopy&) const = default;
};

// Pairs from[i] with to[i], and returns one copy for each run of at most `max_count` blocks that
// are contiguous at both ends.
std::vector<BlockCopy> MergeBlocks(std::span<const int> from, std::span<const int> to,
                                   int max_count);

}  // namespace tandem::transport
