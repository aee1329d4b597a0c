// No barrier guards the receive buffers. A user's all-to-alls take turns, as a micro-batch's
// dispatch and combine do. Before a rank writes to a peer's buffer again, it has therefore had a
// message that the peer sent only after reading that buffer.
#include <nccl_device.h>

#include "transport/ep/cuda/nccl_kernels.h"

namespace tandem::ep {
namespace {

// Blocks that share the copy of one buffer within the node.
constexpr int kParts = 4;
constexpr uint64_t kTimeoutNanoseconds = 60'000'000'000;

// Whether this GPU can store directly to the rank's memory.
__device__ bool IsOnNode(const ncclDevComm& comm, int rank) {
  return ncclTeamRankIsMember(ncclTeamLsa(comm), ncclTeamWorld(comm), rank);
}

__device__ uint64_t Nanoseconds() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

using SystemCounter = ::cuda::atomic_ref<uint64_t, ::cuda::thread_scope_system>;

__global__ void SendBuffers(const __grid_constant__ ncclDevComm comm, const NcclLaunch p) {
  const int peer = p.buffers.RankOf(blockIdx.y);
  const std::byte* from = p.buffers.send.Header(blockIdx.y);
  const size_t bytes = p.buffers.send.BytesFor(*reinterpret_cast<const int32_t*>(from));
  const size_t to = p.buffers.recv.Header(p.buffers.PeerOf(comm.rank)) - p.base;
  if (!IsOnNode(comm, peer)) {
    if (blockIdx.x != 0 || threadIdx.x != 0) return;
    // The signal reaches the peer only after the bytes do.
    ncclGin(comm, 0).put(ncclTeamWorld(comm), peer, p.window, to, p.window, from - p.base, bytes,
                         ncclGin_SignalInc{static_cast<ncclGinSignal_t>(p.channel)});
    return;
  }
  auto* target = static_cast<int4*>(ncclGetPeerPointer(p.window, to, peer));
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes / 16; i += kParts * blockDim.x) {
    target[i] = reinterpret_cast<const int4*>(from)[i];
  }
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x != 0) return;
  auto* counters = static_cast<ChannelCounters*>(ncclGetPeerPointer(p.window, 0, peer));
  SystemCounter(counters[p.channel].arrivals).fetch_add(1, ::cuda::memory_order_release);
}

// It has one thread, so the SMs are free for the other micro-batch meanwhile.
__global__ void WaitForBuffers(const __grid_constant__ ncclDevComm comm, const NcclLaunch p) {
  ChannelCounters& counters = reinterpret_cast<ChannelCounters*>(p.base)[p.channel];
  const uint64_t rounds = ++counters.rounds;
  int on_node = 0;
  for (int peer = 0; peer < p.buffers.send.peers; ++peer)
    on_node += IsOnNode(comm, p.buffers.RankOf(peer));
  const int off_node = p.buffers.send.peers - on_node;
  const uint64_t began = Nanoseconds();
  const auto await = [&](auto read, uint64_t least) {
    while (read() < least) {
      if (Nanoseconds() - began > kTimeoutNanoseconds) __trap();
    }
  };
  await([&] { return SystemCounter(counters.arrivals).load(::cuda::memory_order_acquire); },
        rounds * on_node * kParts);
  if (off_node == 0) return;
  const ncclGin gin(comm, 0);
  await([&] { return gin.readSignal(p.channel); }, rounds * off_node);
  gin.flush(ncclCoopThread());
}

const char* ErrorText(cudaError_t error) {
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace

// It also loads both kernels, which must not happen while a peer's kernel waits for this rank.
const char* NcclLaunch::CheckRuntime() {
  cudaFuncAttributes attributes;
  const char* error = ErrorText(cudaFuncGetAttributes(&attributes, SendBuffers));
  return error != nullptr ? error : ErrorText(cudaFuncGetAttributes(&attributes, WaitForBuffers));
}

const char* NcclLaunch::Run(const ncclDevComm& comm, CUstream stream) const {
  SendBuffers<<<dim3(kParts, buffers.send.peers), 256, 0, stream>>>(comm, *this);
  WaitForBuffers<<<1, 1, 0, stream>>>(comm, *this);
  return ErrorText(cudaGetLastError());
}

}  // namespace tandem::ep
