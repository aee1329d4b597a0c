// The GPU's sampler against the CPU's, which tests/sampler compares with transformers.
#include <limits>

#include "kernels/check/inputs.h"
#include "kernels/logit_edits.h"
#include "tests/cuda/support.h"
#include "tests/sampler/rows.h"

namespace tandem::kernels::cuda {
namespace {

class GpuSampler : public OnEachTier {
 protected:
  static void ExpectTheCpusResults(const std::vector<std::vector<float>>& rows,
                                   const std::vector<SampleRequest>& requests) {
    const auto device = Open();
    const auto width = static_cast<int>(rows[0].size());
    const TensorView logits = AllocateTensor(*device, static_cast<int>(rows.size()), width).value();
    for (int row = 0; row < logits.rows; ++row) {
      device->stream().Upload(std::as_bytes(std::span(rows[row])), logits[row]);
    }
    std::vector<Sampled> results(rows.size());
    const auto token_ids = AllocateTensor<int32_t>(*device, logits.rows, 1).value();
    device->sampling().Sample(logits, requests, results, token_ids.data);
    const std::vector<int32_t> on_device = check::ToHost(*device, token_ids);
    ASSERT_EQ(device->stream().Synchronize(), absl::OkStatus());
    for (int row = 0; row < logits.rows; ++row) {
      SCOPED_TRACE(row);
      const Sampled expected = SampleCopy(rows[row], requests[row]);
      EXPECT_EQ(results[row].token, expected.token);
      EXPECT_EQ(on_device[row], expected.token);
      EXPECT_EQ(results[row].has_nan, expected.has_nan);
      EXPECT_NEAR(results[row].logprob, expected.logprob, 1e-4);
      ASSERT_EQ(results[row].top.size(), expected.top.size());
      for (size_t i = 0; i < expected.top.size(); ++i) {
        EXPECT_EQ(results[row].top[i].token, expected.top[i].token);
        EXPECT_NEAR(results[row].top[i].logprob, expected.top[i].logprob, 1e-4);
      }
    }
  }
};

TEST_P(GpuSampler, DrawsTheSameTokensWithAnySettings) {
  constexpr int kVocabulary = 1500;
  std::mt19937 random(1);
  const auto pick = [&]<typename T>(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  };
  std::vector<Token> history(3000);
  for (Token& token : history) token = static_cast<Token>(random() % kVocabulary);
  std::vector<uint32_t> mask(40);
  for (uint32_t& word : mask) word = random();
  const TokenBias bias[] = {{7, 5}, {1499, 4}, {7, 1}, {kVocabulary, 100}, {8, -100}};
  std::vector<std::vector<float>> rows;
  std::vector<SampleRequest> requests;
  for (int row = 0; row < 300; ++row) {
    rows.push_back(NormalRow(random, kVocabulary, pick({0.5F, 3.0F})));
    // Rounding makes ties.
    if (row % 5 == 0) std::ranges::transform(rows.back(), rows.back().begin(), roundf);
    requests.push_back({.position = row,
                        .params = {pick({0.0F, 0.7F, 1.0F, 2.0F}), pick({0, 0, 1, 40, 1499, 9999}),
                                   pick({1.0F, 0.9F, 0.3F, 0.0F}), pick({0.0F, 0.0F, 0.1F, 1.0F}),
                                   pick({0.0F, 1.5F}), pick({0.0F, -0.4F}), pick({1.0F, 1.3F}),
                                   random(), pick({0U, 3U})},
                        .bias = std::span(bias).first(pick({0, 5})),
                        .mask = std::span(mask).first(pick({0, 0, 40})),
                        .history = std::span(history).first(pick({0, 3000})),
                        .prompt_length = 1000,
                        .top_logprobs = pick({-1, 0, 5}),
                        .forced = pick({-1, -1, -1, 11})});
  }
  ExpectTheCpusResults(rows, requests);
}

TEST_P(GpuSampler, CountsTokensAsTheCpuDoes) {
  constexpr int kVocabulary = 700;
  constexpr int kRows = 5;
  std::mt19937 random(1);
  const auto device = Open();
  const auto counts = AllocateTensor<int32_t>(*device, kRows, kVocabulary).value();
  std::vector<int32_t> expected(size_t{kRows} * kVocabulary);
  for (int round = 0; round < 4; ++round) {
    std::vector<Token> tokens[kRows];
    std::vector<CountUpdate> updates;
    for (int row = 0; row < kRows; ++row) {
      tokens[row].resize(size_t{400} * row);
      for (Token& token : tokens[row]) token = static_cast<Token>(random() % (kVocabulary + 2)) - 1;
      CountUpdate update{&expected[size_t{kVocabulary} * row], round == 0 || round == row,
                         tokens[row], static_cast<int>(random() % 1000)};
      AddToCounts(update, kVocabulary);
      update.counts = counts[row];
      updates.push_back(update);
    }
    device->sampling().UpdateCounts(updates, kVocabulary);
    EXPECT_EQ(check::ToHost(*device, counts), expected);
  }
}

TEST_P(GpuSampler, CopesWithLogitsThatAreNoNumbers) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<std::vector<float>> rows = {
      {kNan, kNan, kNan, kNan}, {kNan, 1, -kInfinity, 2}, {0, kInfinity, 0, kNan}};
  const uint32_t mask[] = {0b1100};
  for (const float temperature : {0.0F, 1.0F}) {
    const SampleRequest request{.params = {.temperature = temperature, .top_k = 3, .top_p = 0.5},
                                .top_logprobs = 4};
    ExpectTheCpusResults(rows, {3, request});
    SampleRequest masked = request;
    masked.mask = mask;
    ExpectTheCpusResults(rows, {3, masked});
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuSampler, testing::Values("sm80"), TierName);

}  // namespace
}  // namespace tandem::kernels::cuda
