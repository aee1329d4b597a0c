#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/engine.h"
#include "worker/batch.h"
#include "worker/outbox.h"

namespace tandem::worker {

// Gathers a step's tokens into one message for each router.
class TokenReport {
 public:
  // The result is valid until the next call.
  cluster::Tokens::Output& Add(const AttemptId& attempt, std::span<const engine::Sampled> tokens,
                               bool with_logprobs);
  // Adds the token that a prompt's last chunk has sampled, with what the router gets only once: the
  // first drafts, the cache hits, the prefill time and the prompt's log-probabilities.
  void AddFirstToken(const BatchEntry& entry);
  void Send();

 private:
  std::vector<std::pair<std::shared_ptr<Outbox>, cluster::WorkerMessage>> messages_;
};

}  // namespace tandem::worker
