// The order in which a device works, and how the host waits for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/status.h"

namespace tandem::kernels {

// A point in a stream. It holds no resources, so it need not be waited for.
struct Event {
  uint64_t id = 0;
};

// Copies and operations take effect in the order of their calls. A GPU only queues them, and a CPU
// has finished each when it returns. The first error sticks: later results are meaningless, and the
// device is of no more use.
class Stream {
 public:
  // `host` may be reused at once. A GPU waits only when many megabytes are uploaded, as weights
  // are.
  virtual void Upload(std::span<const std::byte> host, void* device) = 0;
  // Does not wait. `host` is complete once a later event has been waited for, and must stay valid
  // until then.
  virtual void Download(const void* device, std::span<std::byte> host) = 0;

  // Submits the queued work, and returns the event at its end. Several may be outstanding.
  virtual Event Record() = 0;
  // Blocks until the work before `event` is done. It does not wait for later work.
  virtual absl::Status Wait(Event event) = 0;
  absl::Status Synchronize() { return Wait(Record()); }

  // Submits the queued work, and puts a fence behind it for StagingAllocator::AwaitFence.
  virtual void PublishWrites() = 0;

 protected:
  ~Stream() = default;
};

}  // namespace tandem::kernels
