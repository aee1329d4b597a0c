#include "transport/receiver.h"

namespace tandem::transport {

absl::StatusOr<std::unique_ptr<KvReceiver>> KvReceiver::Start(const PagedMemory& memory,
                                                              Links links,
                                                              const ListenAddress& address) {
  auto receiver = std::make_unique<KvReceiver>(memory, std::move(links));
  for (const auto& chosen : receiver->links_) {
    auto inlet = chosen->Listen(address, receiver->tickets_);
    RETURN_IF_ERROR(Annotate(inlet.status(), fmt::format("the {} link", chosen->name())));
    receiver->endpoints_.push_back({std::string(chosen->name()), (*inlet)->address()});
    receiver->inlets_.push_back(*std::move(inlet));
  }
  return receiver;
}

std::unique_ptr<Reservation> KvReceiver::Expect(std::vector<int> pages, int skip_pages,
                                                OnArrival on_arrival) {
  const Ticket ticket = tickets_.Issue(std::move(pages), skip_pages, std::move(on_arrival));
  return std::make_unique<Reservation>(tickets_, Target{endpoints_, ticket, skip_pages});
}

}  // namespace tandem::transport
