// Numbered points in a CUDA stream, which other threads can wait for.
#pragma once

#include <array>
#include <atomic>

#include "kernels/cuda/host/gpu.h"

namespace tandem::kernels::cuda {

// The stream's thread calls Open and Record. Any thread may call the rest.
class WriteFences {
 public:
  explicit WriteFences(Gpu& gpu) : gpu_(gpu) {}

  absl::Status Open() {
    for (Owned<CUevent_st>& event : events_) {
      ASSIGN_OR_RETURN(event, gpu_.MakeEvent());
    }
    return absl::OkStatus();
  }

  // Adds a fence behind the work that `stream` has been given.
  absl::Status Record(CUstream stream) {
    const uint64_t fence = last_ + 1;
    // The event's earlier fence has passed long ago, unless the host is very far ahead.
    RETURN_IF_ERROR(Synchronize(fence));
    RETURN_IF_ERROR(gpu_.Check(gpu_.driver().cuEventRecord(EventOf(fence), stream), "the GPU"));
    last_ = fence;
    return absl::OkStatus();
  }

  uint64_t last() const { return last_; }

  absl::Status Await(uint64_t fence) const {
    const bool passed = fence == 0 || fence + events_.size() <= last_;
    return passed ? absl::OkStatus() : Synchronize(fence);
  }

 private:
  CUevent EventOf(uint64_t fence) const { return events_[fence % events_.size()].get(); }
  // An event that was never recorded counts as complete.
  absl::Status Synchronize(uint64_t fence) const {
    return gpu_.Check(gpu_.driver().cuEventSynchronize(EventOf(fence)), "waiting for KV");
  }

  Gpu& gpu_;
  // A step has a fence for each cache group, and two steps may be in flight.
  std::array<Owned<CUevent_st>, 1024> events_;
  std::atomic<uint64_t> last_ = 0;
};

}  // namespace tandem::kernels::cuda
