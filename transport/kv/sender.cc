#include "transport/kv/sender.h"

#include <algorithm>
#include <utility>

namespace tandem::transport {

Transfer::Transfer(std::shared_ptr<PeerSender> peer, std::shared_ptr<TransferState> state,
                   int groups, int skip_pages)
    : peer_(std::move(peer)),
      state_(std::move(state)),
      groups_(groups),
      progress_(state_->grant, skip_pages) {}

Transfer::~Transfer() {
  state_->grant.Revoke();
  if (!ended_) peer_->End(state_);
}

void Transfer::Ready(int group, int pages) {
  const CacheLayout& layout = state_->grant.layout();
  const int all_pages = static_cast<int>(state_->grant.blocks().pages.size());
  TANDEM_CHECK(group >= 0 && group < layout.size() && pages <= all_pages);
  if (group >= groups_) return;
  // A state group's one block keeps changing until the prompt's last chunk.
  const int final_state_blocks = pages == all_pages ? 1 : 0;
  const int final_blocks = layout[group].paged() ? pages : final_state_blocks;
  if (const int next = progress_.next(group); final_blocks > next) {
    const BlockRange range{group, next, final_blocks - next};
    peer_->Send(state_, range);
    progress_.Advance(range);
  }
  if (!ended_ && progress_.first_incomplete() >= groups_) {
    ended_ = true;
    peer_->End(state_);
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

std::unique_ptr<Transfer> KvSender::Open(const Target& target, SequenceBlocks blocks,
                                         bool with_drafter, OnSent on_sent) {
  TANDEM_CHECK(target.skip_pages >= 0 && target.skip_pages <= std::ssize(blocks.pages));
  const int groups = with_drafter ? memory_.layout().size() : memory_.layout().target_groups();
  const std::shared_ptr<TransferState> state(
      new TransferState{target.ticket, {memory_, std::move(blocks)}, std::move(on_sent)});

  // A peer may close between the two steps of this loop.
  while (true) {
    DropClosedPeers();
    auto peer =
        std::ranges::find_if(peers_, [&](const auto& each) { return each->Reaches(target); });
    if (peer == peers_.end()) {
      peer = peers_.insert(
          peer, std::make_shared<PeerSender>(memory_, links_, target, fallbacks_, threaded_));
    }
    if ((*peer)->Add(state)) {
      return std::make_unique<Transfer>(*peer, state, groups, target.skip_pages);
    }
  }
}

void KvSender::DropClosedPeers() {
  constexpr size_t kMaxFallbacks = 256;
  std::erase_if(peers_, [&](const auto& peer) {
    if (!peer->closed()) return false;
    for (Fallback& fallback : fallbacks_) {
      if (std::ranges::count(peer->endpoints(), fallback.failed) > 0) {
        fallback.transfers = peer->completed_transfers();
      }
    }
    const std::optional<Endpoint> failed = peer->failed_endpoint();
    std::erase_if(fallbacks_, [&](const Fallback& fallback) {
      return fallback.transfers >= kTransfersPerFallback || fallback.failed == failed;
    });
    if (failed) {
      if (fallbacks_.size() == kMaxFallbacks) fallbacks_.erase(fallbacks_.begin());
      fallbacks_.push_back({*failed});
    }
    return true;
  });
}

}  // namespace tandem::transport
