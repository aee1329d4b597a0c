// All-to-alls that run alongside a device's other work, ordered by its stream.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kernels/device.h"
#include "transport/ep/process_group.h"

namespace tandem::ep {

// One all-to-all, such as a dispatch or a combine.
struct AllToAllOp {
  AllToAllBuffers buffers;
  // Operations with the same number share the memory of their send buffers, so each must be over
  // before the next one's are filled.
  int send_area = 0;
  // If set, it queues the operations that fill the send buffers. On a CPU, another thread calls it.
  std::function<void()> fill;
};

// It owns or allocates the buffers of its operations. Not thread-safe.
class AllToAll {
 public:
  // What a back end is opened with. All of it must outlive the back end, and stay where it is.
  struct Setup {
    kernels::Device& device;
    ProcessGroup& group;
    Channel channel;
    // Their send buffers have a shape. Opening gives memory to these and to the receive buffers.
    std::span<AllToAllOp> ops;
  };

  // Opens the back end for the kind of device. All ranks call it together.
  static absl::StatusOr<std::unique_ptr<AllToAll>> Open(const Setup& setup);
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
  // Runs operations as the device's next work. A user calls either this or the two above.
  virtual void Run(std::span<const AllToAllOp> ops) = 0;

  // Sets `*time`, in host memory, to Trace::Now() at the moment that the device gets here.
  virtual void StoreTime(int64_t* time) = 0;
};

// The memory that the operations' buffers need.
size_t BufferBytes(std::span<const AllToAllOp> ops);
// Gives the buffers their parts of that memory.
void AssignBuffers(std::span<AllToAllOp> ops, std::byte* memory);

}  // namespace tandem::ep
