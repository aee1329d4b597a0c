#include "transport/kv/sender.h"

#include <algorithm>
#include <utility>

namespace tandem::transport {

Transfer::Transfer(std::shared_ptr<PeerSender> peer, std::shared_ptr<TransferState> state,
                   int groups, int first_page)
    : peer_(std::move(peer)), state_(std::move(state)), first_page_(first_page) {
  for (int group = 0; group < groups; ++group) {
    next_.push_back(state_->grant.layout()[group].paged() ? first_page : 0);
    if (next_[group] < state_->grant.count(group)) ++incomplete_groups_;
  }
}

Transfer::~Transfer() {
  state_->grant.Revoke();
  if (!ended_) peer_->End(state_);
}

void Transfer::Ready(int group, int pages) {
  const CacheLayout& layout = state_->grant.layout();
  const int all_pages = static_cast<int>(state_->grant.blocks().pages.size());
  TANDEM_CHECK(group >= 0 && group < layout.size() && pages <= all_pages);
  if (group >= std::ssize(next_)) return;
  // A state group's one block keeps changing until the prompt's last chunk.
  const int final_state_blocks = pages == all_pages ? 1 : 0;
  const int final_blocks = layout[group].paged() ? pages : final_state_blocks;
  if (final_blocks > next_[group]) {
    SendUpTo(group, final_blocks);
    if (final_blocks == state_->grant.count(group)) --incomplete_groups_;
  }
  if (!ended_ && incomplete_groups_ == 0) {
    ended_ = true;
    peer_->End(state_);
  }
}

void Transfer::SendUpTo(int group, int end) {
  int first = std::exchange(next_[group], end);
  for (const PageRun& run : left_to_others_) {
    if (run.first >= end) break;
    if (run.first > first) peer_->Send(state_, {group, first, run.first - first});
    first = std::max(first, run.end);
  }
  if (end > first) peer_->Send(state_, {group, first, end - first});
}

void Transfer::LeaveToOthers(int first_page, int end_page) {
  const BlockGrant& grant = state_->grant;
  TANDEM_CHECK(state_->id.part == TransferId::kMain && !grant.layout().has_state());
  TANDEM_CHECK(first_page <= end_page && end_page < std::ssize(grant.blocks().pages));
  const PageRun run{std::max(first_page, first_page_), end_page};
  if (run.first >= run.end) return;
  TANDEM_CHECK(run.first >= std::ranges::max(next_));
  TANDEM_CHECK(left_to_others_.empty() || run.first >= left_to_others_.back().end);
  left_to_others_.push_back(run);
  state_->pages_in_parts += run.end - run.first;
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
  const std::shared_ptr<TransferState> state(
      new TransferState{{target.ticket}, {memory_, std::move(blocks)}, std::move(on_sent)});
  return Begin(target, state, target.skip_pages, with_drafter);
}

std::unique_ptr<Transfer> KvSender::OpenPart(const Target& target, int first_page,
                                             SequenceBlocks blocks, bool with_drafter,
                                             OnSent on_sent) {
  const TransferId id{target.ticket, static_cast<uint32_t>(first_page) + 1};
  TANDEM_CHECK(first_page >= 0 && id.part < 1U << TransferId::kPartBits);
  TANDEM_CHECK(!memory_.layout().has_state());
  // A range counts from the sequence's start at both ends. The pages before the run are never read.
  blocks.pages.insert(blocks.pages.begin(), first_page, -1);
  const int first_sent = std::max(first_page, target.skip_pages);
  TANDEM_CHECK(first_sent < std::ssize(blocks.pages));
  const std::shared_ptr<TransferState> state(
      new TransferState{id, {memory_, std::move(blocks)}, std::move(on_sent)});
  return Begin(target, state, first_sent, with_drafter);
}

std::unique_ptr<Transfer> KvSender::Begin(const Target& target,
                                          const std::shared_ptr<TransferState>& state,
                                          int first_page, bool with_drafter) {
  const int groups = with_drafter ? memory_.layout().size() : memory_.layout().target_groups();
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
      return std::make_unique<Transfer>(*peer, state, groups, first_page);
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
