// Steps of random tokens. Each method returns seconds, and includes sampling.
#pragma once

#include <random>
#include <vector>

#include "engine/engine.h"

namespace tandem::bench {

class Workloads {
 public:
  Workloads(engine::Engine& engine, ep::ProcessGroup& group) : engine_(engine), group_(group) {}

  // One prompt, in chunks of the default size.
  absl::StatusOr<double> Prefill(int tokens);

  struct Decoding {
    int batch = 1;
    // Tokens of context at the first step.
    int depth = 0;
    int steps = 1;
    // For each sequence in a step: 2 verifies one draft.
    int tokens = 1;
    // Times the MTP layer's draft after each step, instead of the step.
    bool draft = false;
  };
  // The mean of one step.
  absl::StatusOr<double> Decode(const Decoding& work);

 private:
  absl::Status Step(const engine::StepInput& input);
  absl::Status Draft(std::span<const engine::DraftRequest> requests);
  std::vector<Token> RandomTokens(int count);
  // Computes one page of KV and copies it, since a step's time does not depend on what KV holds.
  absl::Status FillContext(std::span<const engine::PageId> pages);

  engine::Engine& engine_;
  ep::ProcessGroup& group_;
  std::mt19937 random_{1};
};

}  // namespace tandem::bench
