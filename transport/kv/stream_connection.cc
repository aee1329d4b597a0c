// The sending end of a stream link.
#include <utility>

#include "transport/frames.h"
#include "transport/page_mover.h"
#include "transport/stream_link.h"

namespace tandem::transport {
namespace {

class StreamOutlet final : public Outlet {
 public:
  StreamOutlet(std::unique_ptr<Stream> stream, const PagedMemory& memory)
      : stream_(std::move(stream)), mover_(memory), page_bytes_(memory.page_bytes) {}

  absl::Status Send(Ticket ticket, const PageRun& run, PageGrant& pages) override {
    RETURN_IF_ERROR(WriteFrame(Frame::Kind::kPages, ticket, run));
    return mover_.Move(*stream_, Direction::kWrite, run, &pages);
  }

  absl::StatusOr<bool> Commit(Ticket ticket) override {
    RETURN_IF_ERROR(WriteFrame(Frame::Kind::kCommit, ticket));
    std::byte taken{};
    RETURN_IF_ERROR(stream_->MoveAll(Direction::kRead, {&taken, 1}, kStallTimeout));
    return taken == std::byte{1};
  }

  absl::Status Abort(Ticket ticket) override { return WriteFrame(Frame::Kind::kAbort, ticket); }

  bool Alive() override {
    // A receiver sends nothing unasked, so this can only find the stream's end.
    std::byte unasked{};
    return stream_->Move(Direction::kRead, {&unasked, 1}).value_or(1) == 0;
  }

  void Interrupt() override { stream_->Interrupt(); }

 private:
  absl::Status WriteFrame(Frame::Kind kind, Ticket ticket, const PageRun& run = {}) {
    Frame frame{.ticket = ticket, .page_bytes = page_bytes_, .kind = kind, .run = run};
    return stream_->MoveAll(Direction::kWrite, frame.bytes(), kStallTimeout);
  }

  const std::unique_ptr<Stream> stream_;
  PageMover mover_;
  const size_t page_bytes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Outlet>> StreamLink::Dial(const std::string& address,
                                                         const PagedMemory& memory) const {
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, Connect(address));
  return std::make_unique<StreamOutlet>(std::move(stream), memory);
}

}  // namespace tandem::transport
