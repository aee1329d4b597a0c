// The batch builder. It turns the requests that a scheduler has chosen into the engine's input, and
// the engine's results back into the requests' tokens. One batch may mix chunks of prompts with
// decode tokens.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "worker/request.h"

namespace tandem::worker {

// One request's part of a step.
struct BatchEntry {
  int end() const { return start + tokens; }
  // Whether this is a chunk of the prompt, and not a decode token.
  bool is_prefill() const { return start < request->prefill_length; }
  // Whether the step samples a new token for the request. Only a prompt's earlier chunks do not.
  bool samples() const { return end() >= request->prefill_length; }

  Request* request = nullptr;
  // The step computes `tokens` tokens from position `start` on, and then `drafts` draft tokens.
  int start = 0;
  int tokens = 0;
  int drafts = 0;
  // The most tokens to draft after the step.
  int next_drafts = 0;
  // The entry's results begin at this index. The first `prompt_logprobs` of them score the prompt.
  int first_result = 0;
  int prompt_logprobs = 0;
  // Whether its masks are computed while the forward pass runs.
  bool awaits_masks = false;
  // Its mask was too slow, or its grammar has failed. The step then adds nothing to the sequence,
  // and a later step computes the same token again.
  bool lacks_mask = false;
  // How many of the drafts have the masks that it takes to accept them.
  int usable_drafts = 0;

  // The rest is set by Batch::Accept. These are the tokens that the step added to the sequence.
  std::span<const engine::Sampled> output;
  // How many drafts counted as verified, and how many of those were accepted.
  int verified_drafts = 0;
  int accepted_drafts = 0;
  // The logits held a NaN, so neither the output nor the request's KV may be used.
  bool has_nan = false;
};

// A step calls these in order: Clear, AddPrefill and AddDecode, Build, BeginMasks and FinishMasks
// if it awaits masks, MarkLaunched, Accept, and with a drafter Propose. A batch is reused, so that
// it keeps its memory. Not thread-safe.
class Batch {
 public:
  void Clear();

  // Adds the next `tokens` tokens of the request's prompt. Its pages must hold them.
  void AddPrefill(Request& request, int tokens) { AddPrefill(request, request.computed, tokens); }
  // The same from position `start` on, for a prompt of which other ranks compute chunks too. A
  // request's entries must ascend. One with no tokens says how far those ranks get, and all such
  // entries come last.
  void AddPrefill(Request& request, int start, int tokens);
  // Makes it part of a step with context parallelism. Call it after all entries are added.
  void SetSpread(engine::SpreadStep step);
  // Adds the request's last token and its drafts. The token may still be in the step in flight. The
  // request's pages must hold NextLength() tokens.
  void AddDecode(Request& request);

  bool empty() const { return entries_.empty(); }
  int size() const { return static_cast<int>(entries_.size()); }
  bool has_prefill() const { return has_prefill_; }
  std::span<const BatchEntry> entries() const { return entries_; }

  // Returns the engine's input, which is valid until a request of the batch changes. `speculate`
  // says whether decode entries get drafts for their next step. Finished prompts always do.
  engine::StepInput Build(bool speculate);
  // Whether the input that was built still lacks grammar masks.
  bool awaits_masks() const;
  // Starts them on other threads. The step before must have been accepted.
  void BeginMasks();
  // Waits for them, and writes the step's sample requests anew.
  void FinishMasks(std::span<engine::SampleRequest> samples);
  // Counts the batch's tokens as computed, so that the next batch follows them.
  void MarkLaunched();
  // Keeps the requests alive until Clear, for a step that stays in flight while requests may end.
  void RetainRequests();

  // Verifies the drafts, and appends the sampled tokens to the sequences. A draft is accepted if it
  // equals the token that the target model sampled there. Skips the requests that have ended.
  void Accept(std::vector<engine::Sampled> results);
  // Runs the drafter over the accepted tokens, and sets the requests' drafts. Returns how many
  // requests it ran for. In a unit it must be called even for an empty batch.
  absl::StatusOr<int> Propose(engine::Drafter& drafter);

 private:
  void AddSamples(BatchEntry& entry);
  void AcceptOutput(BatchEntry& entry);

  std::vector<BatchEntry> entries_;
  bool has_prefill_ = false;
  std::optional<engine::SpreadStep> spread_;
  std::vector<std::shared_ptr<Request>> retained_;

  std::vector<engine::SequenceInput> sequences_;
  std::vector<engine::SampleRequest> samples_;
  std::vector<engine::Sampled> results_;
  std::vector<engine::DraftRequest> draft_requests_;
};

}  // namespace tandem::worker
