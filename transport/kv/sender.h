// The sending side of KV transfers, which a prefill worker runs. No call waits for a peer or copies
// a block. One thread owns the sender and its transfers.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "transport/kv/link.h"
#include "transport/kv/peer_sender.h"

namespace tandem::transport {

// One sequence's KV on its way. Destroying it cancels what has not been sent. From then on the
// blocks may be reused, and the receiver gets either an error or all of their former content.
class Transfer {
 public:
  // It carries the first `groups` cache groups, from page `first_page` on.
  Transfer(std::shared_ptr<PeerSender> peer, std::shared_ptr<TransferState> state, int groups,
           int first_page);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  // Says that the step has written `group`, and that the sequence's first `pages` pages will not
  // change any more. A paged group sends those of them that are new. A state group is sent once,
  // when `pages` is all of the sequence's pages, which must be after the prompt's last chunk. A
  // group that the transfer does not carry is ignored. The transfer is committed when every block
  // has been sent.
  void Ready(int group, int pages);

  // Says that parts bring the pages from `first_page` up to `end_page`; see KvSender::OpenPart.
  // This transfer does not read them. Runs must be given in ascending order, each before a Ready
  // covers any of its pages, and never include the last page. They may include pages that the
  // receiver holds already. A part cannot call this.
  void LeaveToOthers(int first_page, int end_page);

 private:
  struct PageRun {
    int first;
    int end;
  };

  // Sends the group's blocks before `end` that are neither sent yet nor left to others.
  void SendUpTo(int group, int end);

  const std::shared_ptr<PeerSender> peer_;
  const std::shared_ptr<TransferState> state_;
  const int first_page_;
  // For each group that it carries: the index of the first block that no Ready has covered.
  std::vector<int> next_;
  int incomplete_groups_ = 0;
  std::vector<PageRun> left_to_others_;
  bool ended_ = false;
};

// It must outlive its transfers, and the memory must outlive it.
class KvSender {
 public:
  // If it is not `threaded`, the caller must call PeerSender::Work on each of peers().
  KvSender(KvMemory memory, Links links, bool threaded = true)
      : memory_(std::move(memory)), links_(std::move(links)), threaded_(threaded) {}

  const std::vector<std::shared_ptr<PeerSender>>& peers() const { return peers_; }

  // Returns FailedPrecondition if the receiver offers none of this sender's links.
  absl::Status CheckLinks(const Target& target) const;

  // Begins a transfer of the target model's cache groups, and of the drafter's if `with_drafter`,
  // which the receiver must then have too. `on_sent` may be called after the transfer is destroyed.
  std::unique_ptr<Transfer> Open(const Target& target, SequenceBlocks blocks, bool with_drafter,
                                 OnSent on_sent);

  // Begins the transfer of a run of pages that the sequence's main transfer, on this or another
  // sender, leaves to others. `blocks` lists only the run's pages, the first of which is page
  // `first_page` of the sequence. Transfer::Ready still counts pages from the sequence's start.
  // The run must end after `target.skip_pages`, `with_drafter` must be the main transfer's, and the
  // model must have no state groups.
  //
  // The transfers may begin and end in any order, and the receiver reports the arrival after the
  // last. Each `on_sent` speaks only for its own transfer's blocks. If a transfer breaks or is
  // cancelled, the receiver fails the reservation, and the transfers that are still open end with
  // Cancelled. But it cannot know of a part that never reached it, so the caller must give the
  // whole attempt up after any part's error. A part is never sent again: a retry needs a new
  // reservation.
  std::unique_ptr<Transfer> OpenPart(const Target& target, int first_page, SequenceBlocks blocks,
                                     bool with_drafter, OnSent on_sent);

 private:
  std::unique_ptr<Transfer> Begin(const Target& target, const std::shared_ptr<TransferState>& state,
                                  int first_page, bool with_drafter);
  void DropClosedPeers();

  const KvMemory memory_;
  const Links links_;
  const bool threaded_;
  std::vector<std::shared_ptr<PeerSender>> peers_;
  // Oldest first. They outlive a PeerSender, so that the next one to that receiver knows them.
  std::vector<Fallback> fallbacks_;
};

}  // namespace tandem::transport
