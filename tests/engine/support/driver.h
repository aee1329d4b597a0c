// Plain step loops over an engine. They throw absl::BadStatusOrAccess if the engine refuses.
#pragma once

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace tandem::engine {

// Bytes of this value are NaN in every number format.
inline constexpr std::byte kPoison{0xFF};

// The values of --isa that this processor can run, "reference" first.
std::vector<std::string> UsableIsas();

// Loads with all KV poisoned. Unless `options` say otherwise, with 2 threads and 48 MiB of KV.
std::unique_ptr<Engine> LoadPoisoned(EngineOptions options);

void ThrowIfError(const absl::Status& status);

// Launches a step and waits for it.
std::vector<Sampled> RunStep(Engine& engine, const StepInput& input);
// The same for the drafter's proposal after a step.
std::vector<Sampled> RunDrafter(Engine& engine, std::span<const DraftRequest> requests);

// A prompt and what follows it.
struct Text {
  std::vector<Token> tokens;
  int prompt_length = 0;

  int size() const { return static_cast<int>(tokens.size()); }
};

Text RandomText(std::mt19937& random, int vocab_size, int length, int prompt_length);

// A request like `like` for each position from `first` to `last`.
std::vector<SampleRequest> Requests(const SampleRequest& like, int first, int last);

// Samples as `like` asks after each of the text's tokens, from the one at index `first` on.
std::vector<Sampled> SampleAlong(Engine& engine, const Text& text, const SampleRequest& like,
                                 int first = 0);

// The same, for the `top` best tokens.
std::vector<Sampled> Score(Engine& engine, const Text& text, int top, int first = 0);

struct Generation {
  std::vector<Sampled> answer;
  // For each step but the last: the drafts that the drafter proposed after it.
  std::vector<std::vector<Sampled>> proposed;
  // How many steps' first draft was right.
  int accepted = 0;

  std::vector<Token> tokens() const;
};

// Samples `count` tokens as `like` asks. Each step but the first verifies `drafts` drafts.
Generation Generate(Engine& engine, const std::vector<Token>& prompt, int count,
                    const SampleRequest& like, int drafts);

// Equal for two results exactly when all their bits are.
std::string Describe(const Sampled& sampled);
std::vector<std::string> Describe(const std::vector<Sampled>& results);

// The mean distance of the engine's log-probabilities from expected ones. A token that the engine
// does not list, or gives NaN, makes it infinite or NaN.
class MeanError {
 public:
  void Add(const Sampled& ours, const std::vector<Token>& ids, const std::vector<float>& logprobs);
  double value() const { return sum_ / count_; }

 private:
  double sum_ = 0;
  int count_ = 0;
};

}  // namespace tandem::engine
