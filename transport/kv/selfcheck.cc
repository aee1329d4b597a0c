#include "transport/kv/selfcheck.h"

#include <algorithm>
#include <future>
#include <random>

#include "transport/kv/receiver.h"
#include "transport/kv/sender.h"

namespace tandem::transport {

absl::Status SelfCheckLink(const LinkOptions& options) {
  // Four pages and a state slot of these are about 5 MB, which is more than a ring or a socket
  // buffers. No group needs padding, so every byte of the memory travels.
  const CacheLayout layout({{.row_bytes = 9000},
                            {.row_bytes = 9000},
                            {.row_bytes = 1000, .tokens_per_row = 4},
                            {.kind = CacheGroup::Kind::kState, .row_bytes = 320'000}});
  constexpr int kPages = 4;
  const SequenceBlocks blocks{.pages = {0, 1, 2, 3}, .state_slot = 0};
  std::vector<std::byte> sent(layout.MemoryBytes(kPages, /*state_slots=*/1));
  std::vector<std::byte> received(sent.size());
  std::ranges::generate(
      sent, [random = std::minstd_rand(1)]() mutable { return static_cast<std::byte>(random()); });

  std::promise<absl::Status> outcome;
  const KvMemory source(layout, sent, kPages, /*state_slots=*/1);
  const KvMemory sink(layout, received, kPages, /*state_slots=*/1);
  ASSIGN_OR_RETURN(Links links, OpenLinks(options, sink, Side::kReceiver));
  ASSIGN_OR_RETURN(const auto receiver, KvReceiver::Start(sink, links, {}));
  ASSIGN_OR_RETURN(links, OpenLinks(options, source, Side::kSender));
  KvSender sender(source, links);
  auto reservation = receiver->Expect(blocks, 0, [](const absl::StatusOr<Arrival>&) {});
  const auto transfer = sender.Open(reservation->target(), blocks, /*with_drafter=*/false,
                                    [&](const absl::Status& status) { outcome.set_value(status); });
  for (int group = 0; group < layout.size(); ++group) transfer->Ready(group, kPages);
  RETURN_IF_ERROR(outcome.get_future().get());
  reservation.reset();
  return sent == received ? absl::OkStatus() : DataLoss("the pages arrived changed");
}

}  // namespace tandem::transport
