#include "transport/ep/counters.h"

#include <utility>

namespace tandem::ep {

absl::StatusOr<DeviceCounters> DeviceCounters::Allocate(kernels::Device& device, size_t count) {
  DeviceCounters counters;
  counters.stream_ = &device.stream();
  counters.last_taken_.resize(count);
  ASSIGN_OR_RETURN(counters.counters_,
                   kernels::CopyToDevice<uint32_t>(device, counters.last_taken_));
  return counters;
}

void DeviceCounters::QueueDownload() {
  const std::span<uint32_t> target = downloads_.emplace_back(counters_.size());
  stream_->Download(counters_.data(), std::as_writable_bytes(target));
}

std::vector<uint32_t> DeviceCounters::TakeIncrements() {
  TANDEM_CHECK(!downloads_.empty());
  std::vector<uint32_t> increments = std::exchange(last_taken_, std::move(downloads_.front()));
  downloads_.pop_front();
  for (size_t i = 0; i < increments.size(); ++i) increments[i] = last_taken_[i] - increments[i];
  return increments;
}

}  // namespace tandem::ep
