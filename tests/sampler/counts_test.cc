#include <gtest/gtest.h>

#include <random>

#include "kernels/logit_edits.h"
#include "tests/sampler/rows.h"

namespace tandem::kernels {
namespace {

TEST(Counts, GiveTheBitsOfTheWholeHistoryWhereverItIsCut) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const int vocab_size = 1 + below(200);
    std::vector<Token> history(2 + below(100));
    for (Token& token : history) token = below(vocab_size + 2) - 1;
    const int known = static_cast<int>(history.size()) - 1;
    SampleRequest request{
        .params = {.presence_penalty = 0.3F, .frequency_penalty = 0.7F, .repetition_penalty = 1.1F},
        .history = history,
        .prompt_length = below(known + 1)};
    std::vector<float> expected = NormalRow(random, vocab_size, 3);
    std::vector<float> logits = expected;
    EditLogits(request, expected);

    std::vector<int32_t> counts(vocab_size, 7);
    request.history = request.history.first(known);
    for (const bool clear : {true, false}) {
      const int taken = below(static_cast<int>(request.history.size()) + 1);
      AddToCounts({counts.data(), clear, request.history.first(taken), request.prompt_length},
                  vocab_size);
      request.history = request.history.subspan(taken);
      request.prompt_length = std::max(request.prompt_length - taken, 0);
    }
    request.counts = counts.data();
    request.last_token = &history.back();
    EditLogits(request, logits);
    ASSERT_EQ(logits, expected) << round;
  }
}

}  // namespace
}  // namespace tandem::kernels
