// Reads prompts on a unit with context parallelism, as the prefill scheduler plans it.
#pragma once

#include <deque>
#include <vector>

#include "tests/engine/support/driver.h"

namespace tandem::engine {

struct OwnedPrompt {
  int owner = 0;
  std::vector<Token> tokens;
};

struct ReadPrompts {
  // For each prompt that this rank owns: its first token, and then a draft if there is a drafter.
  std::vector<std::vector<Sampled>> results;
  // The tokens that this rank has computed for others.
  int guest_tokens = 0;
};

// All ranks call it with the same prompts. The engine must be RunUnit's, or alone.
class PromptReader {
 public:
  PromptReader(Engine& engine, int rank, int ranks, std::vector<OwnedPrompt> prompts)
      : engine_(engine), rank_(rank), free_pages_(ranks, 12), prompts_(std::move(prompts)) {
    read_.results.resize(prompts_.size());
    for (const OwnedPrompt& prompt : prompts_) {
      const auto length = static_cast<int>(prompt.tokens.size());
      lengths_.push_back(length);
      leases_.push_back(prompt.owner == rank ? engine.kv().pool().Reserve(length + 1).value()
                                             : PageLease());
    }
    computed_.resize(prompts_.size());
  }

  ReadPrompts Run() {
    while (computed_ != lengths_) Step();
    return read_;
  }

 private:
  void Step() {
    std::vector<int> unfinished;
    std::vector<scheduler::ReadyPrompt> ready;
    SpreadStep step;
    for (int i = 0; i < std::ssize(prompts_); ++i) {
      if (computed_[i] == lengths_[i]) continue;
      unfinished.push_back(i);
      ready.push_back({prompts_[i].owner, computed_[i], lengths_[i] - computed_[i],
                       (lengths_[i] - 1) / kPageTokens * kPageTokens});
      step.prompts.push_back({prompts_[i].owner, leases_[i].pages()});
    }
    scheduler::PrefillUnit unit = engine_.info().prefill;
    unit.free_pages = free_pages_;
    // Spreading then pays even for the smallest models.
    unit.costs = {.token = 1, .pair = 1e-3};
    step.plan = scheduler::PlanPrefillStep(ready, unit);

    std::deque<PageLease> guests;
    std::deque<SampleRequest> samples;
    std::vector<SequenceInput> sequences;
    std::vector<int> prompt_of;
    for (const scheduler::PrefillChunk& chunk : step.plan.chunks) {
      const int i = unfinished[chunk.prompt];
      computed_[i] = chunk.end();
      if (chunk.rank != rank_) continue;
      prompt_of.push_back(i);
      SequenceInput& sequence = sequences.emplace_back(
          SequenceInput{std::span(prompts_[i].tokens).subspan(chunk.start, chunk.tokens),
                        chunk.start, lengths_[i], leases_[i].pages()});
      if (chunk.end() == lengths_[i]) {
        sequence.samples = {
            &samples.emplace_back(SampleRequest{
                .position = chunk.end(), .params = {.temperature = 0}, .top_logprobs = 4}),
            1};
      }
      if (prompts_[i].owner == rank_) continue;
      guests.push_back(engine_.kv().pool().Reserve(chunk.tokens).value());
      sequence.block_table = guests.back().pages();
      sequence.first_page = chunk.start / kPageTokens;
      read_.guest_tokens += chunk.tokens;
    }
    StepInput input{.sequences = sequences, .max_drafts = engine_.drafter() != nullptr ? 1 : 0};
    if (step.plan.micro_batches > 0) input.spread = &step;
    const std::vector<Sampled> sampled = RunStep(engine_, input);
    auto next = sampled.begin();
    for (size_t s = 0; s < sequences.size(); ++s) {
      if (sequences[s].samples.empty()) continue;
      read_.results[prompt_of[s]].push_back(*next);
      prompts_[prompt_of[s]].tokens.push_back(next++->token);
    }
    if (engine_.drafter() != nullptr) Draft(sequences, prompt_of);
  }

  void Draft(std::span<const SequenceInput> sequences, std::span<const int> prompt_of) {
    std::vector<DraftRequest> requests;
    for (int s = 0; s < std::ssize(sequences); ++s) {
      const SequenceInput& sequence = sequences[s];
      requests.push_back({s,
                          std::span(prompts_[prompt_of[s]].tokens)
                              .first(sequence.start + sequence.tokens.size() + 1),
                          sequence.block_table,
                          sequence.samples.empty() ? 0 : 1,
                          {.params = {.temperature = 0}, .top_logprobs = 4}});
    }
    const std::vector<Sampled> drafts = RunDrafter(engine_, requests);
    auto next = drafts.begin();
    for (const DraftRequest& request : requests) {
      if (request.drafts > 0) read_.results[prompt_of[request.sequence]].push_back(*next++);
    }
  }

  Engine& engine_;
  const int rank_;
  const std::vector<int> free_pages_;
  std::vector<OwnedPrompt> prompts_;
  std::vector<int> lengths_;
  std::vector<int> computed_;
  std::vector<PageLease> leases_;
  ReadPrompts read_;
};

}  // namespace tandem::engine
