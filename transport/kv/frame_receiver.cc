#include "transport/kv/frame_receiver.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/stopwatch.h"

namespace tandem::transport {
namespace {

absl::Status UnknownFrame() { return DataLoss("the sender sent a frame of an unknown kind"); }

}  // namespace

void FrameReceiver::Run() {
  absl::Status status = Begin();
  if (!status.ok()) spdlog::warn("cannot set up {} for a sender: {}", link_, Message(status));
  while (status.ok()) status = ReceiveFrame();
  Close();
  for (const auto& [id, seconds] : begun_) tickets_.Fail(id.ticket, status);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a subclass keeps it.
absl::Status FrameReceiver::OnClaim(std::shared_ptr<BlockGrant> /*grant*/) {
  return UnknownFrame();
}

absl::Status FrameReceiver::ReceiveFrame() {
  Frame frame;
  const std::span<std::byte> bytes = frame.bytes();
  // A sender may be silent between frames, but not within one.
  RETURN_IF_ERROR(stream_.MoveAll(Direction::kRead, bytes.first(1), std::nullopt));
  RETURN_IF_ERROR(Read(bytes.subspan(1)));
  if (frame.magic != Frame::kMagic) return DataLoss("the sender speaks another protocol");
  std::shared_ptr<BlockGrant> grant = tickets_.Find(frame.ticket);
  if (grant != nullptr) begun_.try_emplace(frame.id());
  const CacheLayout& layout = tickets_.memory().layout();
  if (frame.layout_signature != frame.ExpectedSignature(layout)) {
    return DataLoss(
        "the sender's KV has another layout than this worker's: {} cache groups of {}, with {} "
        "bytes in a page",
        layout.size(), layout.format(), layout.page_bytes());
  }
  switch (frame.kind) {
    case Frame::Kind::kClaim:
      return OnClaim(std::move(grant));
    case Frame::Kind::kBlocks: {
      ASSIGN_OR_RETURN(grant, tickets_.Accept(frame.id(), frame.range));
      const Stopwatch stopwatch;
      RETURN_IF_ERROR(OnBlocks(frame.range, grant.get()));
      if (grant != nullptr) begun_[frame.id()] += stopwatch.seconds();
      return absl::OkStatus();
    }
    case Frame::Kind::kCommit: {
      ASSIGN_OR_RETURN(const double sender_seconds, AwaitBlocks());
      // The two ends work at the same time, so their times do not add up.
      const double seconds = std::max(begun_[frame.id()], sender_seconds);
      begun_.erase(frame.id());
      auto accepted =
          static_cast<std::byte>(tickets_.Commit(frame.id(), frame.range.count, link_, seconds));
      return Write({&accepted, 1});
    }
    case Frame::Kind::kAbort:
      begun_.erase(frame.id());
      tickets_.Fail(frame.ticket, absl::CancelledError("the sender gave up"));
      return absl::OkStatus();
  }
  return UnknownFrame();
}

}  // namespace tandem::transport
