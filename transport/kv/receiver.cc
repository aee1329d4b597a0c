#include "transport/kv/receiver.h"

namespace tandem::transport {

absl::StatusOr<std::unique_ptr<KvReceiver>> KvReceiver::Start(const KvMemory& memory, Links links,
                                                              const ListenAddress& address) {
  auto receiver = std::make_unique<KvReceiver>(memory, std::move(links));
  for (const auto& link : receiver->links_) {
    auto listener = link->Listen(address, receiver->secret_, receiver->tickets_);
    RETURN_IF_ERROR(Annotate(listener.status(), fmt::format("the {} link", link->name())));
    receiver->endpoints_.push_back({std::string(link->name()), (*listener)->address()});
    receiver->listeners_.push_back(*std::move(listener));
  }
  return receiver;
}

std::unique_ptr<Reservation> KvReceiver::Expect(SequenceBlocks blocks, int skip_pages,
                                                OnArrival on_arrival) {
  const Ticket ticket = tickets_.Issue(std::move(blocks), skip_pages, std::move(on_arrival));
  return std::make_unique<Reservation>(tickets_, Target{endpoints_, ticket, skip_pages, secret_});
}

}  // namespace tandem::transport
