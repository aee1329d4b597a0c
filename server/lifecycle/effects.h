#pragma once

#include <string>
#include <utility>
#include <vector>

#include "server/lifecycle/placement.h"
#include "server/lifecycle/types.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::server {

// An attempt that is ready for prefill, and needs to know which ranks have its prefix cached.
struct PrefixLookup {
  // Complete but for the rank.
  cluster::Prefill message;
  int needed_context = 0;
};

// What the state machine wants done. Its owner empties the lists, and works through each in order.
struct Effects {
  std::vector<std::pair<WorkerKey, cluster::RouterMessage>> messages;
  std::vector<std::pair<RequestId, TokenOutput>> outputs;
  // The owner answers each of these with Dispatcher::PlacePrefill.
  std::vector<PrefixLookup> lookups;
  // Prefill placements that have ended, for KvIndex::RemoveInFlight.
  std::vector<PlacementId> ended_prefills;
  // Workers whose streams are to be closed.
  std::vector<WorkerKey> evicted;
  // Lines for the operator.
  std::vector<std::string> log;

  cluster::RouterMessage& Send(WorkerKey worker) {
    return messages.emplace_back(worker, cluster::RouterMessage()).second;
  }
};

}  // namespace tandem::server
