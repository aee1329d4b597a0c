#include "transport/intake.h"

#include <spdlog/spdlog.h>

namespace tandem::transport {
namespace {

absl::Status UnknownFrame() { return DataLoss("the sender sent a frame of an unknown kind"); }

}  // namespace

void Intake::Run() {
  absl::Status status = Begin();
  if (!status.ok()) spdlog::warn("cannot set up {} for a sender: {}", link_, Message(status));
  while (status.ok()) status = TakeFrame();
  Close();
  for (const Ticket ticket : begun_) tickets_.Fail(ticket, status);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a subclass keeps it.
absl::Status Intake::TakeClaim(std::shared_ptr<PageGrant> /*pages*/) { return UnknownFrame(); }

absl::Status Intake::TakeFrame() {
  Frame frame;
  const std::span<std::byte> bytes = frame.bytes();
  // A sender may be silent between frames, but not within one.
  RETURN_IF_ERROR(stream_.MoveAll(Direction::kRead, bytes.first(1), std::nullopt));
  RETURN_IF_ERROR(stream_.MoveAll(Direction::kRead, bytes.subspan(1), kStallTimeout));
  if (frame.magic != Frame::kMagic) return DataLoss("the sender speaks another protocol");
  std::shared_ptr<PageGrant> pages = tickets_.Find(frame.ticket);
  if (pages != nullptr) begun_.insert(frame.ticket);
  if (frame.page_bytes != tickets_.memory().page_bytes) {
    return DataLoss("the sender's pages have {} bytes, not {}", frame.page_bytes,
                    tickets_.memory().page_bytes);
  }
  switch (frame.kind) {
    case Frame::Kind::kClaim:
      return TakeClaim(std::move(pages));
    case Frame::Kind::kPages: {
      ASSIGN_OR_RETURN(pages, tickets_.Accept(frame.ticket, frame.run));
      return TakePages(frame.run, pages.get());
    }
    case Frame::Kind::kCommit: {
      RETURN_IF_ERROR(AwaitPages());
      begun_.erase(frame.ticket);
      auto taken = static_cast<std::byte>(tickets_.Commit(frame.ticket, link_));
      return stream_.MoveAll(Direction::kWrite, {&taken, 1}, kStallTimeout);
    }
    case Frame::Kind::kAbort:
      begun_.erase(frame.ticket);
      tickets_.Fail(frame.ticket, absl::CancelledError("the sender gave up"));
      return absl::OkStatus();
  }
  return UnknownFrame();
}

}  // namespace tandem::transport
