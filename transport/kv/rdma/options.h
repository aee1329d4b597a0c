#pragma once

#include <optional>
#include <string>

namespace tandem::transport {

struct RdmaOptions {
  // "NAME" or "NAME:PORT". Empty: the active port that is nearest to the memory.
  std::string device;
  // Chooses among ports that are equally near, so that a machine's ranks use different ones.
  int spread = 0;
  // Unset: RoCE v2 with an IPv4 address if there is one, and on InfiniBand the first.
  std::optional<int> gid_index;
  // For InfiniBand and for RoCE: how the fabric queues KV beside other traffic.
  int service_level = 0;
  int traffic_class = 0;
  int partition_index = 0;
  // A packet is sent again after 4.096 µs times two to this power, and up to seven times.
  int timeout = 18;
  // The most writes that a connection has under way, if the card allows so many.
  int queue_depth = 256;
};

}  // namespace tandem::transport
