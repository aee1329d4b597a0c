#include "transport/selfcheck.h"

#include <algorithm>
#include <future>
#include <random>

#include "transport/receiver.h"
#include "transport/sender.h"

namespace tandem::transport {

absl::Status TryLink(const LinkOptions& options) {
  constexpr int kLayers = 4;
  // More in all than a ring or a socket buffers.
  constexpr size_t kPageBytes = 300'000;
  const std::vector<int> pages{0, 1, 2, 3};
  std::vector<std::byte> sent(kLayers * pages.size() * kPageBytes);
  std::vector<std::byte> received(sent.size());
  std::ranges::generate(
      sent, [random = std::minstd_rand(1)]() mutable { return static_cast<std::byte>(random()); });

  std::promise<absl::Status> outcome;
  const PagedMemory source{sent, kLayers, kPageBytes};
  const PagedMemory sink{received, kLayers, kPageBytes};
  ASSIGN_OR_RETURN(Links links, OpenLinks(options, sink, End::kReceiver));
  ASSIGN_OR_RETURN(const auto receiver, KvReceiver::Start(sink, links, {}));
  ASSIGN_OR_RETURN(links, OpenLinks(options, source, End::kSender));
  KvSender sender(source, links);
  auto reservation = receiver->Expect(pages, 0, [](const absl::StatusOr<Arrival>&) {});
  const auto transfer = sender.Open(reservation->target(), pages, kLayers,
                                    [&](const absl::Status& status) { outcome.set_value(status); });
  for (int layer = 0; layer < kLayers; ++layer) {
    transfer->Ready(layer, static_cast<int>(pages.size()));
  }
  RETURN_IF_ERROR(outcome.get_future().get());
  reservation.reset();
  return sent == received ? absl::OkStatus() : DataLoss("the pages arrived changed");
}

}  // namespace tandem::transport
