// Converts between the engine's, the protocol's and the links' descriptions of KV.
#pragma once

#include "engine/kv_cache.h"
#include "tandem/cluster/worker.pb.h"
#include "transport/kv/link.h"
#include "worker/options.h"

namespace tandem::worker {

// Opens the links that `options.link` chooses, with `options.timeouts.kv_transfer` as their
// timeout.
absl::StatusOr<transport::Links> OpenKvLinks(const WorkerOptions& options,
                                             const engine::KvCache& kv, transport::Side side);

// The pages that hold the sequence's first `tokens` tokens, and its state slot.
transport::SequenceBlocks TransferBlocks(const engine::PageLease& lease, int tokens);

cluster::KvTarget WriteTarget(const transport::Target& target);
transport::Target ReadTarget(const cluster::KvTarget& message);

}  // namespace tandem::worker
