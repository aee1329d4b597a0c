#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/engine.h"

namespace tandem::simulation {

// A hash of all tokens so far, so that a gap or a repeat changes the rest. Its text is ASCII.
Token NextToken(std::span<const Token> history);

// What it samples in the place of `token` under a mask: the next allowed one, going round.
Token NextAllowed(Token token, std::span<const uint32_t> mask);

struct ModelTraits {
  int pages = 7;
  // Like a GPU, it then computes a step later than it is launched: only when it is waited for.
  bool asynchronous = false;
  bool drafter = false;
  // If not 0, the model has a state group with this many slots.
  int state_slots = 0;
  // As in ModelInfo.
  int max_tokens_without_waits = 1 << 30;
};

// An engine whose KV is the tokens themselves, and which reads its history from there. So a page
// that is written by another request, or not at all, changes the answer. A state slot holds the sum
// of the sequence's tokens, and a wrong sum changes the answer too. A row of the drafter's cache
// holds the next token, and a third of its drafts are wrong. It cannot have both state and drafts.
class HashModel final : public engine::Engine, private engine::Drafter {
 public:
  explicit HashModel(const ModelTraits& traits);

  const engine::ModelInfo& info() const override { return info_; }
  engine::KvCache& kv() override { return kv_; }
  engine::Drafter* drafter() override { return traits_.drafter ? this : nullptr; }
  engine::ExpertReport TakeExpertReport() override { return {}; }
  engine::StepMetadata Describe(const engine::StepInput& input) override;
  absl::StatusOr<std::unique_ptr<engine::StepHandle>> Launch(
      const engine::StepInput& input, const engine::StepMetadata& unit) override;

  // Computes the steps that have been launched, since a sender waits for the writes that it sends.
  void AwaitWrites();

  // Called in each Launch, at the time when a real engine runs the forward pass. May be empty.
  std::function<void()> on_forward;

  // What it has been asked to do so far.
  struct Counts {
    int steps = 0;
    int tokens = 0;
    // The tokens that were taken from the step before.
    int placeholders = 0;
    // The steps with both prompt chunks and decode tokens.
    int mixed_steps = 0;
    // The steps whose handles have not been waited for.
    int in_flight = 0;
    engine::StepMetadata last_unit;
  };
  const Counts& counts() const { return counts_; }

 private:
  // A copy of a SequenceInput, since the caller's is valid only during Launch.
  struct Input {
    std::vector<Token> tokens;
    int start = 0;
    std::vector<engine::PageId> pages;
    std::vector<int> sample_positions;
    int state_slot = 0;
    int previous_sample = -1;
  };
  struct Step {
    std::vector<Input> inputs;
    // One for each result.
    std::vector<std::vector<uint32_t>> masks;
    bool computed = false;
    std::vector<engine::Sampled> results;
  };
  class Handle;

  int lookahead_tokens() const override { return 1; }
  int ExtraPositions(int drafts) const override { return drafts > 0 ? drafts - 1 : 0; }
  absl::StatusOr<std::unique_ptr<engine::StepHandle>> Propose(
      std::span<const engine::DraftRequest> requests) override;

  void CheckStillLeased(const Step& step);
  void ComputeOldest();
  Token& Row(std::span<const engine::PageId> pages, int group, int position);
  void ReadHistory(std::span<const engine::PageId> pages, int length);

  const ModelTraits traits_;
  const engine::ModelInfo info_;
  std::vector<Token> memory_;
  engine::KvCache kv_;
  Counts counts_;
  // The steps that are launched and not yet computed, and the last one of each kind.
  std::deque<std::shared_ptr<Step>> queue_;
  std::shared_ptr<Step> last_launched_;
  std::shared_ptr<Step> last_computed_;
  int max_drafts_ = 0;
  std::vector<Token> history_;
};

}  // namespace tandem::simulation
