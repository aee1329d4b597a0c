#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/page_tags.h"
#include "prefill/disk/reader.h"
#include "transport/kv/sender.h"
#include "worker/request.h"

namespace tandem::prefill {

// A request on a prefill worker, from its arrival until its first token and its KV have left.
struct PrefillRequest : worker::Request {
  PrefillRequest(worker::AttemptId id, worker::Sequence sequence)
      : Request(std::move(id), std::move(sequence)) {
    has_decode_phase = false;
  }

  bool admitted() const { return !lease.pages().empty(); }
  // Whether its first step has been scheduled, and its router told.
  bool begun() const { return prefill_time.has_value(); }
  // Whether the router has yet to say where its KV goes.
  bool lacks_target() const { return owes_kv && transfer == nullptr; }
  // The tokens that could be computed now. The last one gives the logits of the first token, so it
  // waits until its mask is known.
  int computable() const {
    return disk_load ? 0 : std::max(prefill_length - computed - (sequence.ready() ? 0 : 1), 0);
  }
  bool ready() const { return admitted() && computable() > 0; }
  // How many pages are final once `tokens` tokens are computed. The next chunk writes to a page
  // that is only partly filled, unless the prompt ends there.
  int FinishedPages(int tokens) const {
    return tokens == prefill_length ? PagesFor(tokens) : tokens / kPageTokens;
  }

  // The tokens that its pages must hold, which includes the positions that drafting writes.
  int reserved_tokens = 0;
  // The number of the first scheduling round in which it could get its next chunk.
  int64_t due_round = INT64_MAX;

  // False if only one token is wanted, or once the KV has been sent.
  bool owes_kv = false;
  // Where its KV goes, once it has a transfer.
  cluster::KvTarget target;
  // Its chunks that other ranks have yet to send there.
  int unsent_chunks = 0;
  // Only set for a guest, which is one chunk of a prompt of that rank.
  std::optional<int> owner;

  // The tags under which its pages are published to the routers.
  std::vector<PageTag> tags;
  // Whether it is one of several choices of one prompt (n > 1). Those share even their last page,
  // under one more key, which follows the first `full_page_keys` keys.
  bool has_siblings = false;
  int full_page_keys = 0;
  // After a migration, the disk may have its full pages under these keys instead.
  std::vector<engine::PageKey> alias_keys;
  // The time of its admission, which is the disk cache's time of last use for its pages.
  std::filesystem::file_time_type last_used;

  // These are destroyed before the base's lease, so the disk and the link let go of the pages
  // before they are free.
  std::unique_ptr<DiskReader::Load> disk_load;
  std::unique_ptr<transport::Transfer> transfer;
};

}  // namespace tandem::prefill
