// The receiving end of a stream link.
#include "transport/intake.h"
#include "transport/page_mover.h"
#include "transport/serve_streams.h"

namespace tandem::transport {
namespace {

class StreamIntake final : public Intake {
 public:
  StreamIntake(Stream& stream, std::string_view link, TicketTable& tickets)
      : Intake(stream, link, tickets), mover_(tickets.memory()) {}

 private:
  absl::Status TakePages(const PageRun& run, PageGrant* pages) override {
    return mover_.Move(stream(), Direction::kRead, run, pages);
  }

  PageMover mover_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Inlet>> StreamLink::Listen(const ListenAddress& address,
                                                          TicketTable& tickets) const {
  return ServeStreams(*this, address, [this, &tickets](Stream& stream) {
    StreamIntake(stream, name(), tickets).Run();
  });
}

}  // namespace tandem::transport
