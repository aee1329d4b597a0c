// The collectives between the ranks of a unit, on host memory.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "base/status.h"
#include "transport/ep/all_to_all_buffers.h"

namespace tandem::ep {

// All ranks make the same calls in the same order, and a call blocks until this rank's part is
// done. One thread may call AllToAll while another calls AllGatherBytes. An error names the rank
// that was lost, and the group is then of no more use.
class ProcessGroup {
 public:
  virtual ~ProcessGroup() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // From now on, a call fails if a rank keeps it waiting for this long. A pause of this process
  // does not count. The first timeout is long enough for any rank to load its weights. Thread-safe.
  virtual void SetTimeout(std::chrono::milliseconds timeout) = 0;

  // After an error, the receive buffers are empty.
  virtual absl::Status AllToAll(const AllToAllBuffers& buffers) = 0;
  // `all` gets each rank's `own`, in rank order.
  virtual absl::Status AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) = 0;
};

// Returns [ranks, own.size()]. All ranks give equally many values.
template <typename T>
absl::StatusOr<std::vector<T>> AllGatherList(ProcessGroup& group, std::span<const T> own) {
  static_assert(std::is_trivially_copyable_v<T>);
  std::vector<T> all(own.size() * group.size());
  RETURN_IF_ERROR(group.AllGatherBytes(std::as_bytes(own), std::as_writable_bytes(std::span(all))));
  return all;
}

// Returns [ranks].
template <typename T>
absl::StatusOr<std::vector<T>> AllGather(ProcessGroup& group, const T& own) {
  return AllGatherList(group, std::span(&own, 1));
}

}  // namespace tandem::ep
