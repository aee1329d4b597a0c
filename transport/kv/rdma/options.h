#pragma once

#include <optional>
#include <string>

namespace tandem::transport {

struct RdmaOptions {
  // "NAME" or "NAME:PORT". If it is empty, the active port nearest to the memory is used.
  std::string device;
  // Chooses among ports that are equally near, so that a machine's ranks use different ones.
  int spread = 0;
  // If it is unset, RoCE v2 with an IPv4 address is preferred, and on InfiniBand the first GID.
  std::optional<int> gid_index;
  // How the fabric queues KV beside other traffic: the first is for InfiniBand, the second for
  // RoCE.
  int service_level = 0;
  int traffic_class = 0;
  int partition_index = 0;
  // A packet is retransmitted after 4.096 µs * 2^timeout, up to seven times.
  int timeout = 18;
  // The most outstanding writes on a queue pair, if the NIC allows so many.
  int queue_depth = 256;
};

}  // namespace tandem::transport
