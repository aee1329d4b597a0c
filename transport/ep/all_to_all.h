// All-to-alls that run alongside a device's other work, ordered by its stream.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "kernels/device.h"
#include "transport/ep/process_group.h"

namespace tandem::ep {

// One all-to-all of a dispatch or a combine. The pointers are in device memory.
struct AllToAllOp {
  AllToAllBuffers buffers;
  // If it has data, the send buffers are first filled from these tokens by MoeOps::ForwardTokens,
  // which also takes the two pointers below.
  kernels::PeerBuffers forward_from;
  const int32_t* peer_of_rank = nullptr;
  uint32_t* sent = nullptr;
};

// It owns or allocates the buffers of its operations. Not thread-safe.
class AllToAll {
 public:
  // What a back end is opened with. All of it must outlive the back end, and stay where it is.
  struct Setup {
    kernels::Device& device;
    ProcessGroup& group;
    const kernels::DispatchFormat& format;
    // Their send buffers have a shape. Opening gives memory to these and to the receive buffers.
    std::span<AllToAllOp> ops;
  };

  // All ranks call the same one of these together.
  // For a CPU: a thread of its own calls the process group.
  static absl::StatusOr<std::unique_ptr<AllToAll>> OpenOnHost(const Setup& setup);
  // For a GPU: NCCL if all ranks can use it, and otherwise the process group, with a warning.
  static absl::StatusOr<std::unique_ptr<AllToAll>> OpenOnGpu(const Setup& setup);

  virtual ~AllToAll() = default;

  // Such as "TCP".
  virtual std::string backend() const = 0;
  // The first error of the operations that have finished, unless the device itself reports it.
  virtual absl::Status status() const = 0;

  // Runs some of the setup's operations in order, after the device's work so far and alongside what
  // follows until Wait. Unless `times` is null, it gets Trace::Now() at their beginning and end.
  virtual void Start(int micro_batch, std::span<const AllToAllOp> ops, int64_t* times) = 0;
  // Makes the device wait for them, and adds how long that took to a counter in device memory.
  virtual void Wait(int micro_batch, uint32_t* waited_microseconds) = 0;

  // Sets `*time`, in host memory, to Trace::Now() at the moment that the device gets here.
  virtual void StoreTime(int64_t* time) = 0;
};

// The memory that the operations' buffers need.
inline size_t BufferBytes(std::span<const AllToAllOp> ops) {
  size_t bytes = 0;
  for (const AllToAllOp& op : ops) bytes += 2 * op.buffers.send.bytes();
  return bytes;
}

// Gives the buffers their parts of that memory.
inline void AssignBuffers(std::span<AllToAllOp> ops, std::byte* memory) {
  for (AllToAllOp& op : ops) {
    AllToAllBuffers& buffers = op.buffers;
    buffers.recv = buffers.send;
    buffers.send.data = memory;
    buffers.recv.data = memory + buffers.send.bytes();
    memory += 2 * buffers.send.bytes();
  }
}

}  // namespace tandem::ep
