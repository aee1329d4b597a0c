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
  // It carries the first `groups` cache groups.
  Transfer(std::shared_ptr<PeerSender> peer, std::shared_ptr<TransferState> state, int groups,
           int skip_pages);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  // Says that the step has written `group`, and that the sequence's first `pages` pages will not
  // change any more. A paged group sends those of them that are new. A state group is sent once,
  // when `pages` is all of the sequence's pages, which must be after the prompt's last chunk. A
  // group that the transfer does not carry is ignored. The transfer is committed when every block
  // has been sent.
  void Ready(int group, int pages);

 private:
  const std::shared_ptr<PeerSender> peer_;
  const std::shared_ptr<TransferState> state_;
  const int groups_;
  TransferProgress progress_;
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

 private:
  void DropClosedPeers();

  const KvMemory memory_;
  const Links links_;
  const bool threaded_;
  std::vector<std::shared_ptr<PeerSender>> peers_;
  // Oldest first. They outlive a PeerSender, so that the next one to that receiver knows them.
  std::vector<Fallback> fallbacks_;
};

}  // namespace tandem::transport
