// What Engine::Launch and Drafter::Propose refuse.
#include <limits>

#include "tests/engine/support/driver.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

class BadStep : public testing::Test {
 protected:
  // Runs `bad` after a sound sequence, and expects that neither leaves a trace.
  void ExpectRefused(const SequenceInput& bad) {
    const std::array steps = {SequenceInput{Tokens(3), 0, 3, other_.pages()}, bad};
    const StepInput input{.sequences = steps, .on_cache_written = [](int) { ADD_FAILURE(); }};
    const absl::Status status = engine_->Launch(input, engine_->Describe(input)).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    const std::span<std::byte> memory = engine_->kv().memory().bytes();
    EXPECT_EQ(std::ranges::count(memory, kPoison), std::ssize(memory));
  }

  // The engine still gives a new one's results.
  void TearDown() override {
    const Text text{{5, 6, 7}, 2};
    EXPECT_EQ(Describe(Score(*engine_, text, 2)), Describe(Score(*Load(), text, 2)));
  }

  static std::unique_ptr<Engine> Load() {
    return LoadPoisoned(
        {.model = kTinyV3, .kv_memory = 1 << 20, .max_step_tokens = 100, .mtp = true});
  }

  std::span<const Token> Tokens(int count) const { return std::span(tokens_).first(count); }

  const std::vector<Token> tokens_ = std::vector<Token>(100, 5);
  const std::unique_ptr<Engine> engine_ = Load();
  const PageLease lease_ = engine_->kv().pool().Reserve(128).value();
  const PageLease other_ = engine_->kv().pool().Reserve(64).value();
};

TEST_F(BadStep, ATokenOutsideTheVocabulary) {
  for (const Token token : {-1, 1024, std::numeric_limits<Token>::max()}) {
    ExpectRefused({{&token, 1}, 0, 1, lease_.pages()});
  }
}

TEST_F(BadStep, TooManyTokens) { ExpectRefused({Tokens(98), 0, 98, lease_.pages()}); }

TEST_F(BadStep, TooFewPages) {
  ExpectRefused({Tokens(65), 0, 65, lease_.pages().first(1)});
  for (const int start : {128, -1, std::numeric_limits<int>::max()}) {
    ExpectRefused({Tokens(1), start, 1, lease_.pages()});
  }
}

TEST_F(BadStep, APageOutsideThePool) {
  for (const PageId page : {PageId{-1}, PageId{engine_->kv().pool().total()}}) {
    ExpectRefused({Tokens(1), 0, 1, {&page, 1}});
  }
}

TEST_F(BadStep, ASampleOutsideTheStep) {
  for (const int position : {0, 4}) {
    ExpectRefused({Tokens(3), 0, 3, lease_.pages(), Requests({}, position, position)});
  }
}

TEST_F(BadStep, APlaceholderForASampleThatWasNotTaken) {
  ExpectRefused({.tokens = Tokens(1), .block_table = lease_.pages(), .previous_sample = 0});
}

TEST_F(BadStep, ADraftThatDoesNotFitTheStep) {
  const std::array<Token, 2> outside = {5, 1024};
  const SequenceInput step{Tokens(64), 0, 64, lease_.pages()};
  RunStep(*engine_, {{&step, 1}, /*max_drafts=*/2});
  for (const DraftRequest& draft : {
           DraftRequest{1, Tokens(65), lease_.pages(), 1},
           DraftRequest{-1, Tokens(65), lease_.pages(), 1},
           DraftRequest{0, Tokens(66), lease_.pages(), 1},
           DraftRequest{0, Tokens(1), lease_.pages(), 1},
           DraftRequest{0, Tokens(65), lease_.pages().first(1), 2},
           DraftRequest{0, Tokens(65), lease_.pages(), 3},
           DraftRequest{0, outside, lease_.pages(), 1},
       }) {
    EXPECT_TRUE(absl::IsInvalidArgument(engine_->drafter()->Propose({&draft, 1}).status()));
  }
  const DraftRequest sound{0, Tokens(65), lease_.pages(), 2};
  EXPECT_EQ(RunDrafter(*engine_, {&sound, 1}).size(), 2);
  EXPECT_TRUE(absl::IsFailedPrecondition(engine_->drafter()->Propose({&sound, 1}).status()));
}

}  // namespace
}  // namespace tandem::engine
