#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "worker/grammar/manager.h"

namespace tandem::worker {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

enum : Token { kA, kB, kAb, kC, kStop, kUnused, kSize };

class GrammarMasks : public ::testing::Test {
 protected:
  GrammarMasks() {
    cluster::Vocabulary vocabulary;
    vocabulary.set_bytes("ababc");
    for (const int length : {1, 1, 2, 1, 0}) vocabulary.add_lengths(length);
    manager_.SetVocabulary(vocabulary);
  }

  // The sequence has a prompt of one token.
  Sequence Ask(const std::string& grammar, int min_tokens = 0,
               const std::vector<Token>& answer = {}, Token stop = kStop) {
    cluster::Sequence message;
    message.add_tokens(kC);
    for (const Token token : answer) message.add_tokens(token);
    message.set_prompt_length(1);
    message.set_max_tokens(10);
    message.mutable_sampling()->set_repetition_penalty(1);
    message.add_stop_tokens(stop);
    message.set_min_tokens(min_tokens);
    message.set_grammar(grammar);
    Sequence sequence =
        Sequence::Read(message, 0, {.vocab_size = kSize, .max_positions = 99}).value();
    EXPECT_TRUE(manager_.Prepare(sequence, grammar).ok());
    EXPECT_EQ(sequence.ready(), grammar.empty());
    while (sequence.UpdateMask().ok() && !sequence.ready()) inbox_.Run(/*wait=*/true);
    return sequence;
  }

  static std::vector<Token> AllowedAt(const Sequence& sequence, int position) {
    const std::span<const uint32_t> mask = sequence.SampleAt(position).mask;
    std::vector<Token> allowed;
    for (Token token = 0; token < kSize; ++token) {
      if (mask.empty() || (mask[0] >> token & 1) != 0) allowed.push_back(token);
    }
    return allowed;
  }

  static std::vector<Token> AllowedAfter(Sequence& sequence, std::initializer_list<Token> more) {
    sequence.tokens.insert(sequence.tokens.end(), more);
    EXPECT_TRUE(sequence.UpdateMask().ok());
    return AllowedAt(sequence, sequence.size());
  }

  Inbox inbox_;
  GrammarManager manager_{inbox_, kSize};
};

TEST_F(GrammarMasks, AStopTokenComesOnlyOnceTheGrammarIsComplete) {
  Sequence sequence = Ask(R"(root ::= "ab" "c"?)");
  EXPECT_THAT(AllowedAfter(sequence, {}), ElementsAre(kA, kAb));
  EXPECT_THAT(AllowedAfter(sequence, {kA}), ElementsAre(kB));
  EXPECT_THAT(AllowedAfter(sequence, {kB}), ElementsAre(kC, kStop));
  EXPECT_THAT(AllowedAfter(sequence, {kC}), ElementsAre(kStop));
}

TEST_F(GrammarMasks, ALaterAttemptGoesOnFromTheAnswerSoFar) {
  Sequence sequence = Ask(R"(root ::= "abac")", 0, {kAb, kA});
  EXPECT_THAT(AllowedAfter(sequence, {}), ElementsAre(kC));
}

TEST_F(GrammarMasks, MinTokensHoldsBackTheStopUnlessNothingElseIsAllowed) {
  Sequence free = Ask("", 2, {kA});
  EXPECT_THAT(AllowedAfter(free, {}), ElementsAre(kA, kB, kAb, kC, kUnused));
  EXPECT_THAT(AllowedAfter(free, {kA}), ElementsAre(kA, kB, kAb, kC, kStop, kUnused));
  Sequence bound = Ask(R"(root ::= "a" "c"?)", 5, {kA});
  EXPECT_THAT(AllowedAfter(bound, {}), ElementsAre(kC));
  EXPECT_THAT(AllowedAfter(bound, {kC}), ElementsAre(kStop));
}

TEST_F(GrammarMasks, DraftsGetTheirOwnMasksAndLeaveNoTrace) {
  Sequence sequence = Ask(R"(root ::= "abc" | "ac")");
  sequence.tokens.insert(sequence.tokens.end(), {kA, kB, kB, kC});
  sequence.BeginMasks(1);
  ASSERT_EQ(sequence.matcher->FinishMasks(), 2);
  EXPECT_THAT(AllowedAt(sequence, 1), ElementsAre(kA, kAb));
  EXPECT_THAT(AllowedAt(sequence, 2), ElementsAre(kB, kC));
  EXPECT_THAT(AllowedAt(sequence, 3), ElementsAre(kC));

  sequence.tokens.resize(1);
  EXPECT_THAT(AllowedAfter(sequence, {kA, kC}), ElementsAre(kStop));
  sequence.tokens.push_back(kStop);
  sequence.BeginMasks(3);
  EXPECT_EQ(sequence.matcher->FinishMasks(), 0);
}

TEST_F(GrammarMasks, WhatCannotGoOnIsAnError) {
  const auto error = [](Sequence sequence) { return std::string(Message(sequence.UpdateMask())); };
  EXPECT_THAT(error(Ask("root ::= (")), HasSubstr("does not compile"));
  EXPECT_THAT(error(Ask(R"(root ::= "ab")", 0, {kA, kC})), HasSubstr("token 2 of the answer"));
  EXPECT_THAT(error(Ask(R"(root ::= "az")", 0, {kA})), HasSubstr("no token for"));
  EXPECT_THAT(error(Ask(R"(root ::= "ca")", 0, {}, kC)), HasSubstr("stop tokens aside"));
}

}  // namespace
}  // namespace tandem::worker
