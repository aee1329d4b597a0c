#include "worker/sequence.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

namespace tandem::worker {
namespace {

absl::StatusOr<Sequence> ReadEdited(const std::function<void(cluster::Sequence&)>& edit) {
  cluster::Sequence message;
  for (const Token token : {1, 2, 3}) message.add_tokens(token);
  message.set_prompt_length(2);
  message.set_max_tokens(7);
  message.mutable_sampling()->set_top_p(1);
  message.mutable_sampling()->set_repetition_penalty(1);
  edit(message);
  return Sequence::Read(message, 0, {.vocab_size = 100, .max_positions = 10});
}

std::string Refusal(const std::function<void(cluster::Sequence&)>& edit) {
  const absl::Status status = ReadEdited(edit).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status));
  return std::string(Message(status));
}

TEST(Sequence, MayFillTheContextExactly) {
  const Sequence sequence = ReadEdited([](auto&) {}).value();
  EXPECT_EQ(sequence.remaining(), 7);
  EXPECT_FALSE(sequence.wants_logprobs());
  EXPECT_EQ(sequence.SampleAt(2).history.size(), 2);
}

TEST(Sequence, WhatCouldFailASharedStepIsRefusedByName) {
  EXPECT_EQ(Refusal([](auto& message) { message.set_tokens(1, 100); }),
            "token 100 is outside the vocabulary of 100");
  EXPECT_EQ(Refusal([](auto& message) { message.clear_tokens(); }),
            "a prompt of 2 tokens cannot begin a sequence of 0");
  EXPECT_EQ(Refusal([](auto& message) { message.set_max_tokens(0); }),
            "max_tokens must be at least 1");
  EXPECT_EQ(Refusal([](auto& message) { message.set_max_tokens(INT32_MAX); }),
            "3 tokens and max_tokens of 2147483647 are more than the model's context of 10");
  EXPECT_EQ(Refusal([](auto& message) { message.mutable_sampling()->set_temperature(NAN); }),
            "temperature cannot be nan");
  EXPECT_EQ(
      Refusal([](auto& message) { (*message.mutable_sampling()->mutable_logit_bias())[-1] = 1; }),
      "logit_bias: token -1 is outside the vocabulary of 100");
}

TEST(CheckFits, AllowsAFullPoolAndNoMore) {
  const engine::PagePool pool(2);
  EXPECT_TRUE(CheckFits(128, pool).ok());
  EXPECT_EQ(Message(CheckFits(129, pool)),
            "129 tokens are more than the 128 that this worker's --kv-memory holds");
}

}  // namespace
}  // namespace tandem::worker
