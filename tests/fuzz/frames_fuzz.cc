// Plays an input to the receiving end of a stream link, which expects two transfers.
// Needs: tandem_transport
#include <algorithm>
#include <cstring>

#include "tests/fuzz/support/target.h"
#include "tests/transport/pool.h"
#include "transport/kv/block_streamer.h"
#include "transport/kv/frame_receiver.h"

namespace tandem::fuzz {
namespace {

using transport::Direction, transport::Frame, transport::BlockRange, transport::Ticket;

// The target model has a paged group and a state group, and the drafter has a paged group.
constexpr size_t kBlockBytes[] = {16, 24, 8};
// Tickets are random, so inputs hold these in their place.
constexpr std::string_view kTicketNames[] = {"ticket-a", "ticket-b"};

CacheLayout FuzzedLayout() {
  return CacheLayout({{.row_bytes = 1, .tokens_per_row = 4},
                      {.kind = CacheGroup::Kind::kState, .row_bytes = 24},
                      {.row_bytes = 8, .tokens_per_row = 128, .drafter = true}});
}

// Gives a few bytes at a time, as a socket may.
class Recording final : public transport::Stream {
 public:
  explicit Recording(std::string_view bytes) : Stream(transport::Descriptor()), rest_(bytes) {}

  absl::StatusOr<size_t> Move(Direction direction, std::span<std::byte> bytes) override {
    if (direction == Direction::kWrite) return bytes.size();
    if (rest_.empty()) return Unavailable("the peer closed the connection");
    const size_t count = std::min({bytes.size(), rest_.size(), size_t{13}});
    std::memcpy(bytes.data(), rest_.data(), count);
    rest_.remove_prefix(count);
    return count;
  }

 private:
  std::string_view rest_;
};

class RecordingReceiver final : public transport::FrameReceiver {
 public:
  // A recording never makes its reader wait, so the timeout does not matter.
  RecordingReceiver(Recording& stream, transport::TicketTable& tickets)
      : FrameReceiver(stream, "recording", tickets, /*timeout=*/{}),
        streamer_(tickets.memory(), /*timeout=*/{}) {}

 private:
  absl::Status OnBlocks(const BlockRange& range, transport::BlockGrant* grant) override {
    return streamer_.Move(stream(), Direction::kRead, range, grant);
  }

  transport::BlockStreamer streamer_;
};

bool ReceiveFrames(std::string_view input) {
  const transport::Pool pool(FuzzedLayout(), /*pages=*/7, /*state_slots=*/3);
  transport::TicketTable tickets(pool.memory());
  std::string bytes(input);
  int outcomes[2] = {};
  bool arrived = false;
  for (const int i : {0, 1}) {
    // Each expects two pages and a state. The second holds page 6 already.
    const Ticket ticket = tickets.Issue(
        {.pages = i == 0 ? std::vector{3, 1} : std::vector{6, 2, 5}, .state_slot = 2 * i},
        /*skip_pages=*/i, [&, i](const absl::StatusOr<transport::Arrival>& arrival) {
          TANDEM_CHECK(++outcomes[i] == 1);
          if (!arrival.ok()) return;
          const size_t drafter_bytes = arrival->with_drafter ? 2 * kBlockBytes[2] : 0;
          TANDEM_CHECK(arrival->bytes == 2 * kBlockBytes[0] + kBlockBytes[1] + drafter_bytes);
          arrived = true;
        });
    for (size_t at = 0; (at = bytes.find(kTicketNames[i], at)) != std::string::npos;) {
      std::memcpy(&bytes[at], &ticket, sizeof ticket);
    }
  }
  Recording stream(bytes);
  RecordingReceiver(stream, tickets).Run();
  for (const int group : {0, 2}) {
    for (const int page : {0, 4, 6}) TANDEM_CHECK(pool.Untouched(group, page));
  }
  TANDEM_CHECK(pool.Untouched(/*group=*/1, /*block=*/1));
  return arrived;
}

std::string FrameBytes(int transfer, Frame::Kind kind, const BlockRange& range = {}) {
  Frame frame = Frame::Make(kind, {}, FuzzedLayout(), range);
  std::memcpy(&frame.ticket, kTicketNames[transfer].data(), sizeof frame.ticket);
  return std::string(reinterpret_cast<const char*>(&frame), sizeof frame) +
         std::string(range.count * kBlockBytes[range.group], 'p');
}

std::vector<std::string> FrameSeeds() {
  using enum Frame::Kind;
  const std::string first = FrameBytes(0, kBlocks, {0, 0, 2}) + FrameBytes(0, kBlocks, {1, 0, 1});
  const std::string second = FrameBytes(1, kBlocks, {0, 1, 1}) + FrameBytes(1, kBlocks, {0, 2, 1}) +
                             FrameBytes(1, kBlocks, {1, 0, 1});
  return {first + FrameBytes(0, kBlocks, {2, 0, 2}) + FrameBytes(0, kCommit),
          first + second + FrameBytes(0, kAbort) + first + FrameBytes(1, kCommit),
          FrameBytes(1, kClaim)};
}

const Target kFrames("frames", FrameSeeds, ReceiveFrames);

}  // namespace
}  // namespace tandem::fuzz
