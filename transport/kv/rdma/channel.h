#pragma once

#include <memory>
#include <vector>

#include "transport/frames.h"
#include "transport/rdma/link.h"
#include "transport/stream.h"

namespace tandem::transport {

// The sending end of one channel, as link.h describes it, for one thread. After an error it is of
// no more use.
class Channel {
 public:
  // `end` must outlive it. The fabric is tried at once, since TCP may reach where RDMA does not.
  static absl::StatusOr<std::unique_ptr<Channel>> Dial(const RdmaEnd& end,
                                                       const std::string& address);

  // Begins a transfer. Returns false if the receiver does not expect it.
  absl::StatusOr<bool> Claim(Ticket ticket);
  // `staged` is not null if the pool is not registered.
  absl::Status Send(const PageRun& run, PageGrant& pages, const RdmaEnd::Staged* staged);
  // Waits until the card has read all that was sent.
  absl::Status Flush() { return pair_->Drain(); }
  absl::StatusOr<bool> Commit();
  absl::Status Abort() { return WriteFrame(Frame::Kind::kAbort); }

  // Whether the receiver has closed the channel, or does so within `patience`.
  bool Closed(std::chrono::milliseconds patience) const;
  // From any thread.
  void Interrupt() { stream_->Interrupt(); }

 private:
  Channel(const RdmaEnd& end, std::unique_ptr<Stream> stream)
      : end_(end), stream_(std::move(stream)) {}

  // The run fits any stage that it goes through.
  absl::Status SendPart(const PageRun& run, PageGrant& pages, const RdmaEnd::Staged* staged);
  absl::Status WriteFrame(Frame::Kind kind, const PageRun& run = {});
  absl::Status Read(std::span<std::byte> bytes);
  bool peer_stages() const { return peer_.layer_bytes == 0; }

  const RdmaEnd& end_;
  const std::unique_ptr<Stream> stream_;
  std::unique_ptr<QueuePair> pair_;
  Greeting peer_;
  Ticket ticket_{};
  // The receiver's pages for the transfer.
  std::vector<int> targets_;
};

}  // namespace tandem::transport
