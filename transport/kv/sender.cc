#include "transport/sender.h"

#include <algorithm>
#include <utility>

namespace tandem::transport {

Transfer::Transfer(std::shared_ptr<Courier> courier, std::shared_ptr<Shipment> shipment, int layers,
                   int skip_pages)
    : courier_(std::move(courier)),
      shipment_(std::move(shipment)),
      next_page_(layers, skip_pages) {}

Transfer::~Transfer() {
  shipment_->pages.Revoke();
  if (!ended_) courier_->End(shipment_);
}

void Transfer::Ready(int layer, int pages) {
  const int total = shipment_->pages.size();
  TANDEM_CHECK(layer >= 0 && layer < std::ssize(next_page_) && pages <= total);
  int& next = next_page_[layer];
  if (pages > next) {
    courier_->Send(shipment_, {layer, next, pages - next});
    next = pages;
  }
  if (!ended_ && std::ranges::min(next_page_) == total) {
    ended_ = true;
    courier_->End(shipment_);
  }
}

absl::Status KvSender::CheckLinks(const Target& target) const {
  std::string offered;
  for (const Endpoint& endpoint : target.endpoints) {
    if (std::ranges::count(links_, endpoint.link, &Link::name) > 0) return absl::OkStatus();
    offered += (offered.empty() ? "" : " or ") + endpoint.link;
  }
  return FailedPrecondition("the receiver takes KV over {}, which the sender's --link rules out",
                            offered);
}

std::unique_ptr<Transfer> KvSender::Open(const Target& target, std::vector<int> pages, int layers,
                                         OnSent on_sent) {
  TANDEM_CHECK(layers > 0 && layers <= memory_.layers);
  TANDEM_CHECK(target.skip_pages >= 0 && target.skip_pages <= std::ssize(pages));
  const std::shared_ptr<Shipment> shipment(
      new Shipment{target.ticket, {memory_, std::move(pages)}, std::move(on_sent)});

  while (true) {
    DropRetired();
    auto courier = std::ranges::find(couriers_, target.endpoints, &Courier::endpoints);
    if (courier == couriers_.end()) {
      courier = couriers_.insert(
          courier,
          std::make_shared<Courier>(memory_, links_, target.endpoints, detours_, threaded_));
    }
    if ((*courier)->Take(shipment)) {
      return std::make_unique<Transfer>(*courier, shipment, layers, target.skip_pages);
    }
  }
}

void KvSender::DropRetired() {
  constexpr size_t kMostRemembered = 256;
  std::erase_if(couriers_, [&](const auto& courier) {
    if (!courier->retired()) return false;
    for (Detour& detour : detours_) {
      if (std::ranges::count(courier->endpoints(), detour.barren) > 0)
        detour.carried = courier->carried();
    }
    const std::optional<Endpoint> link = courier->barren();
    std::erase_if(detours_, [&](const Detour& detour) {
      return detour.carried >= kTransfersPerDetour || detour.barren == link;
    });
    if (link) {
      if (detours_.size() == kMostRemembered) detours_.erase(detours_.begin());
      detours_.push_back({*link});
    }
    return true;
  });
}

}  // namespace tandem::transport
