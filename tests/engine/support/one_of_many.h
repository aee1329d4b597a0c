#pragma once

#include <algorithm>

#include "transport/ep/process_group.h"

namespace tandem::engine {

// Rank 0 of a large unit, whose other ranks say what it says and send it nothing. It lets one
// process allocate what a rank of that unit would.
class OneOfMany final : public ep::ProcessGroup {
 public:
  explicit OneOfMany(int size) : size_(size) {}
  int rank() const override { return 0; }
  int size() const override { return size_; }
  std::string host() const override { return "127.0.0.1"; }
  void SetTimeout(std::chrono::milliseconds /*timeout*/) override {}
  absl::Status AllToAll(const ep::AllToAllBuffers& buffers, ep::Channel /*channel*/) override {
    Clear(buffers.recv);
    return absl::OkStatus();
  }
  absl::Status AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    for (int i = 0; i < size_; ++i) std::ranges::copy(own, all.subspan(i * own.size()).begin());
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<std::string>> AllGatherParts(std::string_view own) override {
    return std::vector(size_, std::string(own));
  }

 private:
  const int size_;
};

}  // namespace tandem::engine
