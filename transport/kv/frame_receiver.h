// The part of the receiving end that all links share.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "base/timeouts.h"
#include "transport/kv/frames.h"
#include "transport/kv/stream.h"

namespace tandem::transport {

// Reads and checks one sender's frames, on one thread. A subclass says how the blocks arrive.
class FrameReceiver {
 public:
  // `stream`, `link` and `tickets` must outlive it.
  FrameReceiver(Stream& stream, std::string_view link, TicketTable& tickets,
                Timeouts::Duration timeout)
      : stream_(stream), link_(link), tickets_(tickets), timeout_(timeout) {}
  virtual ~FrameReceiver() = default;

  // Returns when the stream has ended or the sender has broken the protocol. The tickets of this
  // sender's unfinished transfers have then failed, and no others.
  void Run();

 protected:
  Stream& stream() const { return stream_; }
  // These move all of `bytes`, and fail if the sender stalls for the timeout.
  absl::Status Read(std::span<std::byte> bytes) const {
    return stream_.MoveAll(Direction::kRead, bytes, timeout_);
  }
  absl::Status Write(std::span<std::byte> bytes) const {
    return stream_.MoveAll(Direction::kWrite, bytes, timeout_);
  }

 private:
  // Called before the first frame.
  virtual absl::Status Begin() { return absl::OkStatus(); }
  // In these two, `grant` is null if the ticket is no longer valid.
  virtual absl::Status OnClaim(std::shared_ptr<BlockGrant> grant);
  virtual absl::Status OnBlocks(const BlockRange& range, BlockGrant* grant) = 0;
  // Called before a commit. It returns once all announced blocks have been written. If
  // the sender moves the blocks by itself, it returns the seconds that the sender spent on that.
  virtual absl::StatusOr<double> AwaitBlocks() { return 0.0; }
  // Called after the last frame.
  virtual void Close() {}

  absl::Status ReceiveFrame();

  Stream& stream_;
  const std::string_view link_;
  TicketTable& tickets_;
  const Timeouts::Duration timeout_;
  // The transfers that this sender has begun and not ended, with the seconds that each has spent in
  // OnBlocks. A frame is sent only once its blocks are computed, so that time is all the link's.
  std::map<TransferId, double> begun_;
};

}  // namespace tandem::transport
