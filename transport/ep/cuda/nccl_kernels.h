// An all-to-all through NCCL's device API. The GPU reads each buffer's record count itself and
// sends only that much: by stores to the GPUs of its node, and by RDMA writes to the others.
#pragma once

#include <cuda.h>
#include <nccl.h>

#include <cstdint>

#include "transport/ep/all_to_all_buffers.h"

struct ncclDevComm;  // NOLINT(readability-identifier-naming): NCCL's name.

namespace tandem::ep {

// A window begins with one of these for each channel. They start at zero.
struct ChannelCounters {
  // How many thread blocks of the node's GPUs have written their part here.
  uint64_t arrivals;
  // How many all-to-alls have run on the channel.
  uint64_t rounds;
};

// The functions return null, or CUDA's message for the error.
struct NcclLaunch {
  static const char* CheckRuntime();
  const char* Run(const ncclDevComm& comm, CUstream stream) const;

  AllToAllBuffers buffers;
  // The registered memory, in which every rank has its buffers at the same offsets.
  ncclWindow_t window;
  std::byte* base;
  // The index of its counters and of its signal. No other operation has the same.
  int channel;
};

}  // namespace tandem::ep
