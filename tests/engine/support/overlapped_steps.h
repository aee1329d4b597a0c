#pragma once

#include "tests/engine/support/driver.h"

namespace tandem::engine {

// Samples `count` tokens for each prompt, all in one batch. Each step is launched before the one
// before it has been waited for, so it takes its tokens from the device. The sequences change
// places in every step.
inline std::vector<std::vector<Sampled>> GenerateOverlapped(Engine& engine,
                                                            std::span<const Text> prompts,
                                                            int count, const SampleRequest& like) {
  const int size = static_cast<int>(prompts.size());
  const auto sequence_at = [&](int step, int place) { return (step + place) % size; };
  const Token placeholder = -7;
  std::vector<PageLease> leases;
  for (const Text& prompt : prompts) {
    leases.push_back(engine.kv().pool().Reserve(prompt.size() + count).value());
  }
  std::vector<std::vector<Sampled>> answers(size);
  std::unique_ptr<StepHandle> in_flight;
  for (int step = 0; step <= count; ++step) {
    std::vector<SampleRequest> samples(size, like);
    std::vector<SequenceInput> sequences;
    for (int place = 0; place < size; ++place) {
      const int own = sequence_at(step, place);
      samples[place].position = prompts[own].size() + step;
      SequenceInput& sequence = sequences.emplace_back(SequenceInput{
          prompts[own].tokens, 0, prompts[own].size(), leases[own].pages(), {&samples[place], 1}});
      if (step == 0) continue;
      sequence.tokens = {&placeholder, 1};
      sequence.start = samples[place].position - 1;
      sequence.previous_sample = (place + 1) % size;
    }
    std::unique_ptr<StepHandle> next;
    if (step < count) next = engine.Launch({sequences}, engine.Describe({sequences})).value();
    if (in_flight != nullptr) {
      const std::vector<Sampled> results = in_flight->Wait().value();
      for (int place = 0; place < size; ++place) {
        answers[sequence_at(step - 1, place)].push_back(results.at(place));
      }
    }
    in_flight = std::move(next);
  }
  return answers;
}

}  // namespace tandem::engine
