// Generates prompts of an exact length in tokens, without having the server's tokenizer.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/status.h"
#include "tools/loadgen/workload.h"

namespace tandem::loadgen {

// Tokenizers split text before each space, so a prompt's tokens are the sum of its words' tokens.
class PromptGenerator {
 public:
  // Returns the token count of a request with this prompt, including the chat template.
  using Counter = std::function<absl::StatusOr<int>(const std::string& prompt)>;

  // Learns the token counts of the template and of each word. It calls `count` 9 times if every
  // word is one token, and never more than about 70 times.
  static absl::StatusOr<PromptGenerator> Calibrate(const Counter& count);

  // Assumes one token for each word and none for the template.
  static PromptGenerator Uncalibrated();

  // The prompt comes to `input_tokens` tokens, or to `shortest()` if that is more. If no word is a
  // single token, a length of `shortest() + 1` is impossible.
  std::string Build(const PlannedRequest& request) const;

  int shortest() const { return shortest_; }

 private:
  struct Word {
    // The text includes the leading space.
    std::string text;
    int tokens = 1;
  };

  PromptGenerator(std::vector<Word> words, int shortest);

  bool CanFill(int tokens) const;

  std::vector<Word> words_;
  int shortest_;
  // fillable_[n] is true if some words add up to n tokens. Larger counts are assumed to be
  // possible.
  std::vector<bool> fillable_;
};

}  // namespace tandem::loadgen
