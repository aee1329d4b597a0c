// The sending end of a stream link.
#include <utility>

#include "transport/kv/block_streamer.h"
#include "transport/kv/frames.h"
#include "transport/kv/stream_link.h"

namespace tandem::transport {
namespace {

class StreamConnection final : public Connection {
 public:
  StreamConnection(std::unique_ptr<Stream> stream, KvMemory memory, Timeouts::Duration timeout)
      : stream_(std::move(stream)),
        memory_(std::move(memory)),
        timeout_(timeout),
        streamer_(memory_, timeout) {}

  absl::Status Send(TransferId id, const BlockRange& range, BlockGrant& grant) override {
    RETURN_IF_ERROR(WriteFrame(Frame::Kind::kBlocks, id, range));
    return streamer_.Move(*stream_, Direction::kWrite, range, &grant);
  }

  absl::StatusOr<bool> Commit(TransferId id, int pages_in_parts) override {
    RETURN_IF_ERROR(WriteFrame(Frame::Kind::kCommit, id, {.count = pages_in_parts}));
    std::byte accepted{};
    RETURN_IF_ERROR(stream_->MoveAll(Direction::kRead, {&accepted, 1}, timeout_));
    return accepted == std::byte{1};
  }

  absl::Status Abort(TransferId id) override { return WriteFrame(Frame::Kind::kAbort, id); }

  bool Alive() override {
    // A receiver only ever answers, so this read finds either nothing or the end of the stream.
    std::byte unexpected{};
    return stream_->Move(Direction::kRead, {&unexpected, 1}).value_or(1) == 0;
  }

  void Interrupt() override { stream_->Interrupt(); }

 private:
  absl::Status WriteFrame(Frame::Kind kind, TransferId id, const BlockRange& range = {}) {
    Frame frame = Frame::Make(kind, id, memory_.layout(), range);
    return stream_->MoveAll(Direction::kWrite, frame.bytes(), timeout_);
  }

  const std::unique_ptr<Stream> stream_;
  const KvMemory memory_;
  const Timeouts::Duration timeout_;
  BlockStreamer streamer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> StreamLink::OpenStream(const GateAddress& receiver,
                                                               const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(Descriptor socket,
                   PassGate({.connect = [&] { return OpenSocket(receiver.address); },
                             .secret = receiver.secret,
                             .timeout = timeout_,
                             .stop = stop}));
  return Attach(std::move(socket));
}

absl::StatusOr<std::unique_ptr<Connection>> StreamLink::Connect(const GateAddress& receiver,
                                                                const KvMemory& memory,
                                                                const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, OpenStream(receiver, stop));
  return std::make_unique<StreamConnection>(std::move(stream), memory, timeout_);
}

}  // namespace tandem::transport
