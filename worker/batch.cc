#include "worker/batch.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace tandem::worker {
namespace {

// Stands for a token that the step in flight has yet to sample. The engine replaces it.
constexpr Token kPlaceholderToken = 0;

// How many tokens to draft after this entry's step, as far as max_tokens and the pages allow.
int DraftsThatFit(const BatchEntry& entry, const engine::Drafter& drafter) {
  const Request& request = *entry.request;
  if (entry.next_drafts == 0 || request.sequence.finished()) return 0;
  // The step that verifies the drafts samples one more token after them.
  int drafts = std::min(entry.next_drafts, request.sequence.remaining() - 1);
  const int spare_positions = request.lease.size() * kPageTokens - request.computed;
  while (drafts > 0 && drafter.ExtraPositions(drafts) > spare_positions) --drafts;
  return drafts;
}

// Sets how the tokens after the request's last one are drafted, and starts the first one's mask.
void SetDraftSampling(Request& request, engine::DraftRequest& draft) {
  Sequence& sequence = request.sequence;
  if (sequence.has_grammar()) {
    sequence.BeginMasks(sequence.size());
    // If the mask is slow or fails, the draft is sampled without one.
    draft.await_mask = [&sequence] {
      sequence.matcher->FinishMasks();
      return sequence.SampleAt(sequence.size()).mask;
    };
  }
  draft.sampling = sequence.SampleAt(sequence.size());
  draft.sampling.top_logprobs = -1;
  request.token_counts.Shorten(draft.sampling);
}

}  // namespace

void Batch::Clear() {
  entries_.clear();
  has_prefill_ = false;
  spread_.reset();
  retained_.clear();
}

void Batch::SetSpread(engine::SpreadStep step) {
  spread_ = std::move(step);
  // A request that ends at one of its entries may have another.
  RetainRequests();
}

void Batch::AddPrefill(Request& request, int start, int tokens) {
  if (!request.prefill_time) request.prefill_time.emplace();
  BatchEntry& entry = entries_.emplace_back(BatchEntry{&request, start, tokens});
  has_prefill_ = true;
  if (!request.wants_prompt_logprobs) return;
  // The logits at each position score the prompt's next token.
  const int end = std::min(entry.end(), request.sequence.prompt_length - 1);
  entry.prompt_logprobs = std::max(end - entry.start, 0);
}

void Batch::AddDecode(Request& request) {
  entries_.push_back({&request, request.computed, 1});
  // A token whose mask comes too late is computed twice, which a state slot does not allow.
  request.sequence.masks_during_step =
      request.lease.state_slot() == engine::PageLease::kNoStateSlot;
}

engine::StepInput Batch::Build(bool speculate) {
  sequences_.clear();
  samples_.clear();
  // The sequences point into `samples_`, so it must not reallocate while it is filled.
  size_t max_samples = 0;
  for (const BatchEntry& entry : entries_) {
    max_samples += entry.prompt_logprobs + 1 + entry.request->drafts.size();
  }
  samples_.reserve(max_samples);

  int max_drafts = 0;
  for (BatchEntry& entry : entries_) {
    if (entry.tokens == 0) break;
    Request& request = *entry.request;
    Sequence& sequence = request.sequence;
    if (request.runs_drafter && entry.samples() && (speculate || entry.is_prefill())) {
      // The tokens that are sampled before and after the drafts count toward max_tokens too.
      entry.next_drafts = std::clamp(sequence.remaining() - 2, 0, request.max_drafts);
      max_drafts = std::max(max_drafts, entry.next_drafts);
    }
    const bool token_in_flight = entry.start == sequence.size();
    if (!request.drafts.empty() && sequence.has_grammar() && !sequence.matcher->takes_drafts()) {
      request.drafts.clear();
    }
    if (!request.drafts.empty()) {
      // The drafts stay in the sequence until Accept, so that penalties count them.
      sequence.tokens.insert(sequence.tokens.end(), request.drafts.begin(), request.drafts.end());
      entry.drafts = entry.usable_drafts = static_cast<int>(request.drafts.size());
      request.drafts.clear();
    }
    entry.awaits_masks = sequence.has_grammar() && (sequence.masks_during_step || entry.drafts > 0);
    AddSamples(entry);
    sequences_.push_back({
        .tokens = token_in_flight ? std::span(&kPlaceholderToken, 1)
                                  : std::span<const Token>(sequence.tokens)
                                        .subspan(entry.start, entry.tokens + entry.drafts),
        .start = entry.start,
        .prompt_length = sequence.prompt_length,
        .block_table = request.lease.pages(),
        .samples = std::span(samples_).subspan(entry.first_result),
        .state_slot = request.lease.state_slot(),
        .previous_sample = token_in_flight ? request.last_sample : -1,
        .token_counts = entry.is_prefill() ? nullptr : &request.token_counts,
        .first_page = request.first_page,
    });
  }
  return {
      .sequences = sequences_, .max_drafts = max_drafts, .spread = spread_ ? &*spread_ : nullptr};
}

void Batch::AddSamples(BatchEntry& entry) {
  const Sequence& sequence = entry.request->sequence;
  entry.first_result = static_cast<int>(samples_.size());
  for (int i = 1; i <= entry.prompt_logprobs; ++i) {
    samples_.push_back({.position = entry.start + i,
                        .top_logprobs = std::max(sequence.top_logprobs, 0),
                        .forced = sequence.tokens[entry.start + i]});
  }
  if (!entry.samples()) return;
  for (int i = 0; i <= entry.drafts; ++i) samples_.push_back(sequence.SampleAt(entry.end() + i));
}

bool Batch::awaits_masks() const {
  return std::ranges::any_of(entries_, &BatchEntry::awaits_masks);
}

void Batch::BeginMasks() {
  for (BatchEntry& entry : entries_) {
    if (entry.request->ended) entry.awaits_masks = false;
    if (entry.awaits_masks) entry.request->sequence.BeginMasks(entry.end());
  }
}

void Batch::FinishMasks(std::span<engine::SampleRequest> samples) {
  for (BatchEntry& entry : entries_) {
    const Sequence& sequence = entry.request->sequence;
    if (entry.awaits_masks) {
      const std::optional<int> usable_drafts = sequence.matcher->FinishMasks();
      entry.lacks_mask = !usable_drafts;
      entry.usable_drafts = usable_drafts.value_or(0);
    }
    if (!entry.samples()) continue;
    // The step before may have added to any sequence since Build, and so moved its history.
    for (int i = 0; i <= entry.drafts; ++i) {
      samples[entry.first_result + entry.prompt_logprobs + i] = sequence.SampleAt(entry.end() + i);
    }
  }
}

void Batch::MarkLaunched() {
  for (const BatchEntry& entry : entries_) {
    if (entry.lacks_mask) continue;
    entry.request->computed = entry.end();
    entry.request->last_sample = entry.samples() ? entry.first_result + entry.prompt_logprobs : -1;
  }
}

void Batch::RetainRequests() {
  for (const BatchEntry& entry : entries_) retained_.push_back(entry.request->shared_from_this());
}

void Batch::Accept(std::vector<engine::Sampled> results) {
  TANDEM_CHECK(results.size() == samples_.size());
  results_ = std::move(results);
  for (BatchEntry& entry : entries_) {
    if (entry.request->ended) continue;
    for (int i = 0; i < entry.prompt_logprobs; ++i) {
      entry.request->prompt_logprobs.push_back(std::move(results_[entry.first_result + i]));
    }
    if (entry.lacks_mask) {
      entry.request->sequence.tokens.resize(entry.end());
    } else if (entry.samples()) {
      AcceptOutput(entry);
    }
  }
}

void Batch::AcceptOutput(BatchEntry& entry) {
  Sequence& sequence = entry.request->sequence;
  const auto sampled = std::span(results_).subspan(entry.first_result + entry.prompt_logprobs);
  int matching = 0;
  while (matching < entry.usable_drafts &&
         sampled[matching].token == sequence.tokens[entry.end() + matching]) {
    ++matching;
  }
  // The KV of rejected drafts stays behind the sequence's end, where the next step overwrites it.
  sequence.tokens.resize(entry.end());
  int added = 0;
  do {
    sequence.tokens.push_back(sampled[added++].token);
  } while (added <= matching && !sequence.finished());
  entry.request->computed += added - 1;

  entry.output = sampled.first(added);
  entry.has_nan = std::ranges::any_of(entry.output, &engine::Sampled::has_nan);
  // Drafts that follow a stop token are neither right nor wrong.
  entry.verified_drafts = added <= matching ? added : entry.usable_drafts;
  entry.accepted_drafts = std::min(matching, added);
}

absl::StatusOr<int> Batch::Propose(engine::Drafter& drafter) {
  draft_requests_.clear();
  for (int i = 0; i < size(); ++i) {
    const BatchEntry& entry = entries_[i];
    Request& request = *entry.request;
    if (entry.lacks_mask || entry.tokens == 0) continue;
    // A prompt's pages are cached and sent with all of their groups, even if no answer follows.
    if (!request.runs_drafter || (!entry.is_prefill() && request.sequence.finished())) continue;
    const int kept = entry.samples() ? request.computed : entry.end();
    engine::DraftRequest& draft = draft_requests_.emplace_back(
        engine::DraftRequest{.sequence = i,
                             .tokens = std::span(request.sequence.tokens).first(kept + 1),
                             .block_table = request.lease.pages(),
                             .drafts = DraftsThatFit(entry, drafter)});
    if (draft.drafts > 0) SetDraftSampling(request, draft);
  }
  ASSIGN_OR_RETURN(const auto handle, drafter.Propose(draft_requests_));
  ASSIGN_OR_RETURN(const std::vector<engine::Sampled> drafts, handle->Wait());
  auto next = drafts.begin();
  for (const engine::DraftRequest& draft : draft_requests_) {
    Request& request = *entries_[draft.sequence].request;
    for (int i = 0; i < draft.drafts; ++i) request.drafts.push_back(next++->token);
  }
  return static_cast<int>(draft_requests_.size());
}

}  // namespace tandem::worker
