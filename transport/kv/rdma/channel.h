#pragma once

#include <memory>
#include <vector>

#include "transport/kv/frames.h"
#include "transport/kv/rdma/link.h"
#include "transport/kv/stream.h"

namespace tandem::transport {

// The sending end of one channel, as link.h describes it. One thread uses it. After an error it
// must be discarded.
class Channel {
 public:
  // `context` must outlive it. It tries a write at once, since TCP may reach where RDMA does not.
  static absl::StatusOr<std::unique_ptr<Channel>> Connect(const RdmaContext& context,
                                                          const GateAddress& receiver,
                                                          const std::stop_token& stop);

  // Begins a transfer. Returns false if the receiver does not expect it.
  absl::StatusOr<bool> Claim(TransferId id);
  // `staging` is null if the sender's pool is registered.
  absl::Status Send(const BlockRange& range, BlockGrant& grant, const RegisteredStaging* staging);
  // Waits until the NIC has read all that was sent.
  absl::Status Flush();
  absl::StatusOr<bool> Commit(int pages_in_parts);
  absl::Status Abort() { return WriteFrame(Frame::Kind::kAbort); }

  // Whether the receiver has closed the channel, or does so within `timeout`.
  bool Closed(std::chrono::milliseconds timeout) const;
  // Any thread may call this.
  void Interrupt() { stream_->Interrupt(); }

 private:
  Channel(const RdmaContext& context, std::unique_ptr<Stream> stream)
      : context_(context), stream_(std::move(stream)) {}

  // `range` must fit any staging buffer that it goes through.
  absl::Status SendPart(const BlockRange& range, BlockGrant& grant,
                        const RegisteredStaging* staging);
  absl::Status WriteFrame(Frame::Kind kind, const BlockRange& range = {});
  absl::Status Read(std::span<std::byte> bytes);
  const CacheLayout& layout() const { return context_.memory.layout(); }
  bool peer_stages() const { return peer_.paged_group_bytes == 0; }

  const RdmaContext& context_;
  const std::unique_ptr<Stream> stream_;
  std::unique_ptr<QueuePair> pair_;
  Handshake peer_;
  // Where each group begins in the receiver's region. All are 0 if that is a staging buffer.
  std::vector<size_t> peer_offsets_;
  // The current transfer, and the receiver's blocks for it.
  TransferId id_;
  SequenceBlocks peer_blocks_;
  // The time that Send and Flush have taken for it.
  double busy_seconds_ = 0;
  // The claim compares the target model's groups, but not the drafter's.
  bool same_drafter_ = false;
};

}  // namespace tandem::transport
