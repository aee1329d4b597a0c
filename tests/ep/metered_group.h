#pragma once

#include <atomic>

#include "transport/ep/process_group.h"

namespace tandem::ep {

// Counts the bytes of all-to-alls that leave a rank's node.
class MeteredGroup final : public ProcessGroup {
 public:
  MeteredGroup(ProcessGroup& group, std::atomic<size_t>& bytes, int ranks_per_node = 1)
      : group_(group), bytes_(bytes), ranks_per_node_(ranks_per_node) {}
  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }
  std::string host() const override { return group_.host(); }
  void SetTimeout(std::chrono::milliseconds timeout) override { group_.SetTimeout(timeout); }
  absl::Status AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    return group_.AllGatherBytes(own, all);
  }
  absl::StatusOr<std::vector<std::string>> AllGatherParts(std::string_view own) override {
    return group_.AllGatherParts(own);
  }
  absl::Status AllToAll(const AllToAllBuffers& buffers, Channel channel) override {
    for (int peer = 0; peer < buffers.send.peers; ++peer) {
      if (buffers.RankOf(peer) / ranks_per_node_ == rank() / ranks_per_node_) continue;
      bytes_ += buffers.send.BytesFor(RecordCount(buffers.send, peer));
    }
    return group_.AllToAll(buffers, channel);
  }

 private:
  ProcessGroup& group_;
  std::atomic<size_t>& bytes_;
  const int ranks_per_node_;
};

}  // namespace tandem::ep
