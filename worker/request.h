// The state of a request on a worker, in either phase. Only the step loop touches it.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "base/stopwatch.h"
#include "engine/engine.h"
#include "worker/outbox.h"
#include "worker/sequence.h"

namespace tandem::worker {

// A service derives its own request from this one, to add the state of its KV transfer. Requests
// are held by shared_ptr: a step in flight keeps its requests alive, and so keeps their pages
// leased, even after the service has let go of them.
struct Request : std::enable_shared_from_this<Request> {
  Request(AttemptId id, Sequence sequence)
      : id(std::move(id)),
        sequence(std::move(sequence)),
        prefill_length(this->sequence.size()),
        final_length(this->sequence.max_length - 1) {}

  // Whether the token that follows the prefill has been added to the sequence.
  bool has_first_token() const { return sequence.size() > prefill_length; }
  // Whether an earlier attempt began the answer.
  bool resumed() const { return prefill_length > sequence.prompt_length; }
  // False once the step that reaches max_tokens has been launched.
  bool has_work() const { return computed < final_length; }
  // The tokens that its pages must hold up to its next sampled token, verifying and drafting
  // included.
  int NextLength() const {
    const int verified = std::max(sequence.size(), computed + 1) + static_cast<int>(drafts.size());
    return std::min(verified + drafter_positions, final_length);
  }
  // Whether it can change without its service's doing, as when its grammar has been compiled.
  bool changes_on_its_own() const { return sequence.matcher != nullptr; }

  // Sets `max_drafts` and `drafter_positions`.
  void AllowDrafts(const engine::Drafter& drafter, int tokens) {
    max_drafts = tokens;
    drafter_positions = drafter.ExtraPositions(tokens);
  }

  const AttemptId id;
  Sequence sequence;
  // True once the service has let go of it. The results of a step in flight are then dropped.
  bool ended = false;

  // The tokens that it arrived with: the prompt, and what earlier attempts have generated.
  const int prefill_length;
  // The tokens that have KV if it runs to max_tokens. An answer's last token is never computed.
  const int final_length;
  // False if another worker generates the tokens after the first.
  bool has_decode_phase = true;
  // The tokens whose KV is in its pages, or is being computed by a step in flight.
  int computed = 0;
  // The index of its last sampled token among the results of the last step that held it.
  int last_sample = -1;

  // Whether the drafter keeps its cache groups up to date for this request.
  bool runs_drafter = false;
  // The most tokens to draft at a time, and how many extra positions the drafter writes for them.
  int max_drafts = 0;
  int drafter_positions = 0;
  // The draft tokens that follow the sequence, for the next step to verify.
  std::vector<Token> drafts;

  // What its penalties have counted. Only decode steps use them.
  engine::TokenCounts token_counts;

  // Whether the client wants the log-probabilities of the prompt's tokens, and those so far.
  bool wants_prompt_logprobs = false;
  std::vector<engine::Sampled> prompt_logprobs;
  // Starts with the first step of its prompt.
  std::optional<Stopwatch> prefill_time;

  // The prefix cache's keys for its leading pages. Empty if its pages are not shared.
  std::vector<engine::PageKey> keys;
  // How many leading pages came from the prefix cache or have been offered to it.
  int cached_pages = 0;
  // How many tokens came from the prefix cache.
  int cache_hit_tokens = 0;

  // Its block table and its state slot. Empty until it is admitted.
  engine::PageLease lease;
  // As SequenceInput::first_page.
  int first_page = 0;
};

}  // namespace tandem::worker
