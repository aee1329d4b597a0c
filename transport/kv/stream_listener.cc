// The receiving end of a stream link.
#include "transport/kv/block_streamer.h"
#include "transport/kv/frame_receiver.h"
#include "transport/kv/serve_streams.h"

namespace tandem::transport {
namespace {

class StreamFrameReceiver final : public FrameReceiver {
 public:
  StreamFrameReceiver(Stream& stream, std::string_view link, TicketTable& tickets,
                      Timeouts::Duration timeout)
      : FrameReceiver(stream, link, tickets, timeout), streamer_(tickets.memory(), timeout) {}

 private:
  absl::Status OnBlocks(const BlockRange& range, BlockGrant* grant) override {
    return streamer_.Move(stream(), Direction::kRead, range, grant);
  }

  BlockStreamer streamer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> StreamLink::Listen(const ListenAddress& address,
                                                             const std::string& secret,
                                                             TicketTable& tickets) const {
  return ServeStreams(*this, name(), address, secret, [this, &tickets](Stream& stream) {
    StreamFrameReceiver(stream, name(), tickets, timeout_).Run();
  });
}

}  // namespace tandem::transport
