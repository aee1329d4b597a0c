// The collectives between the ranks of a unit, on host memory.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/status.h"
#include "transport/ep/all_to_all_buffers.h"

namespace tandem::ep {

// What an all-to-all carries: tokens for experts, or the KV of context parallelism.
enum class Channel { kExperts, kContext };

// A call blocks until this rank's part is done. Calls form two independent sequences, each of which
// may have a thread of its own: the all-to-alls of kExperts, and the all-gathers together with the
// all-to-alls of kContext. Within a sequence, all ranks make the same calls in the same order. An
// error names the rank that was lost, and the group is then of no more use.
class ProcessGroup {
 public:
  virtual ~ProcessGroup() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // This machine's address, at which the other ranks can reach it.
  virtual std::string host() const = 0;

  // From now on, a call fails if a rank keeps it waiting for this long. A pause of this process
  // does not count. The first timeout is long enough for any rank to load its weights. Thread-safe.
  virtual void SetTimeout(std::chrono::milliseconds timeout) = 0;

  // After an error, the receive buffers are empty.
  virtual absl::Status AllToAll(const AllToAllBuffers& buffers,
                                Channel channel = Channel::kExperts) = 0;
  // `all` gets each rank's `own`, in rank order.
  virtual absl::Status AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) = 0;
  // Returns each rank's `own`, in rank order. Their sizes may differ. If all are empty, it costs
  // only one all-gather of the sizes.
  virtual absl::StatusOr<std::vector<std::string>> AllGatherParts(std::string_view own) = 0;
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
