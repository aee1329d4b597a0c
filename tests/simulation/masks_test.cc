// Grammar masks that are computed while a step runs, with the real step loop and real grammars.
#include <gmock/gmock.h>

#include <thread>

#include "tests/server/support.h"
#include "tests/simulation/requests.h"
#include "worker/grammar/manager.h"
#include "worker/step_loop.h"

namespace tandem::simulation {
namespace {

// Token t stands for the letter 'a' + t % 4.
constexpr const char* kCycle = R"(root ::= ([ab] [cd] "a")*)";

// The answer under kCycle, with none of a worker's code.
std::vector<Token> CycleAnswer(const cluster::Sequence& sequence) {
  constexpr uint32_t kAllowed[] = {0x33333333, 0xCCCCCCCC, 0x11111111};
  std::vector<Token> tokens(sequence.tokens().begin(), sequence.tokens().end());
  for (int i = 0; i < sequence.max_tokens(); ++i) {
    const std::vector<uint32_t> mask(server::kVocabSize / 32, kAllowed[i % 3]);
    tokens.push_back(NextAllowed(NextToken(tokens), mask));
  }
  return {tokens.begin() + sequence.tokens_size(), tokens.end()};
}

// A worker that runs both phases of each request whose mask is not being waited for.
class GrammarWorker final : public worker::Service {
 public:
  GrammarWorker(const ModelTraits& traits, const worker::GrammarLimits& limits)
      : model(traits), grammars(inbox_, server::kVocabSize, limits) {
    cluster::Vocabulary vocabulary;
    for (Token token = 0; token < server::kVocabSize; ++token) {
      vocabulary.mutable_bytes()->push_back(static_cast<char>('a' + token % 4));
      vocabulary.add_lengths(1);
    }
    grammars.SetVocabulary(vocabulary);
  }

  // Waits until the grammar is compiled.
  const worker::Request& Add(cluster::Sequence message, const std::string& grammar) {
    message.set_grammar(grammar);
    worker::Request& request = *requests_.emplace_back(std::make_shared<worker::Request>(
        worker::AttemptId{sink_, requests_.size()},
        worker::Sequence::Read(message, 0, model.info()).value()));
    request.lease = model.kv().pool().Reserve(request.final_length).value();
    request.runs_drafter = model.drafter() != nullptr;
    if (request.runs_drafter) request.AllowDrafts(*model.drafter(), 2);
    EXPECT_TRUE(grammars.Prepare(request.sequence, grammar).ok());
    while (request.sequence.UpdateMask().ok() && !request.sequence.ready()) inbox_.Run(true);
    return request;
  }

  // Sleeps as the real loop does, so a lost wake-up makes it hang.
  void Step() { stepped_ = loop_.RunOnce(/*wait=*/!stepped_).value().stepped; }
  void RunUntilIdle() {
    while (!load().idle()) Step();
  }

  void OnMessage(const std::shared_ptr<worker::Outbox>&, const cluster::RouterMessage&) override {}
  void OnRouterLeft(const worker::Outbox&) override {}
  void Schedule(worker::Batch& batch, bool /*requests_in_flight*/) override {
    grammars.StartStep();
    for (const auto& request : requests_) {
      if (!request->sequence.UpdateMask().ok()) request->ended = true;
      if (request->ended || !request->has_work() || !request->sequence.ready()) continue;
      if (request->computed == 0) {
        batch.AddPrefill(*request, request->prefill_length);
      } else {
        batch.AddDecode(*request);
      }
    }
  }
  void OnStepDone(const worker::Batch& batch) override {
    for (const worker::BatchEntry& entry : batch.entries()) {
      late_masks += entry.lacks_mask ? 1 : 0;
      accepted_drafts += entry.accepted_drafts;
    }
  }
  worker::Load load() const override {
    const auto runs = [](const auto& each) {
      return !each->ended && each->sequence.remaining() > 0;
    };
    return {.running = static_cast<int>(std::ranges::count_if(requests_, runs))};
  }

 private:
  worker::Inbox inbox_;

 public:
  HashModel model;
  worker::GrammarManager grammars;
  int late_masks = 0;
  int accepted_drafts = 0;

 private:
  const worker::WorkerOptions options_{.mtp = 2};
  worker::Metrics metrics_{"any"};
  const std::shared_ptr<worker::Outbox> sink_ = std::make_shared<worker::Outbox>();
  std::vector<std::shared_ptr<worker::Request>> requests_;
  worker::StepLoop loop_{{options_, model, inbox_, metrics_}, *this, nullptr};
  bool stepped_ = true;
};

constexpr ModelTraits kKindsOfStep[] = {
    {}, {.asynchronous = true}, {.drafter = true}, {.asynchronous = true, .drafter = true}};

// Runs five answers with the grammar and one without.
void ExpectRightAnswers(GrammarWorker& worker) {
  std::vector<std::pair<const worker::Request*, std::vector<Token>>> expected;
  for (Token token = 5; token < 10; ++token) {
    const cluster::Sequence message = Repeating(token, token, 40);
    expected.emplace_back(&worker.Add(message, kCycle), CycleAnswer(message));
  }
  const cluster::Sequence free = Repeating(4, 4, 40);
  expected.emplace_back(&worker.Add(free, ""), PlainAnswer(free));
  worker.RunUntilIdle();
  for (const auto& [request, answer] : expected) {
    EXPECT_THAT(request->sequence.answer(), testing::ElementsAreArray(answer));
  }
}

TEST(MasksDuringStep, QuickMasksCostNoStepAndLetStepsOverlap) {
  for (const ModelTraits& traits : kKindsOfStep) {
    GrammarWorker worker(traits, {});
    ExpectRightAnswers(worker);
    EXPECT_EQ(worker.late_masks, 0);
    EXPECT_EQ(worker.accepted_drafts > 0, traits.drafter);
    if (traits.drafter) continue;
    EXPECT_EQ(worker.model.counts().steps, 40);
    EXPECT_EQ(worker.model.counts().placeholders, traits.asynchronous ? 6 * 38 : 0);
  }
}

TEST(MasksDuringStep, ATokenWhoseMaskIsLateIsComputedAgain) {
  for (const ModelTraits& traits : kKindsOfStep) {
    // All masks are left to the background, which may still be in time. With a drafter, the step
    // starts only the masks after the last drafts that max_tokens allows.
    for (int late_masks = 0; late_masks == 0;) {
      GrammarWorker worker(traits, {.work_per_mask = 0, .work_per_step = 0, .step_threads = 0});
      ExpectRightAnswers(worker);
      late_masks = worker.late_masks;
    }
  }
}

TEST(MasksDuringStep, NoneIsComputedBeforeTheForwardPassHasBegun) {
  for (const bool asynchronous : {false, true}) {
    GrammarWorker worker({.asynchronous = asynchronous}, {.step_threads = 0});
    worker.Add(Repeating(7, 7, 20), kCycle);
    // The first two masks come with the prompt and with its first token.
    for (int step = 0; step < 2; ++step) worker.Step();
    int64_t work = 0;
    worker.model.on_forward = [&] { EXPECT_EQ(worker.grammars.counts().step_work, work); };
    for (int step = 2; step < 20; ++step) {
      work = worker.grammars.counts().step_work;
      worker.Step();
      EXPECT_GT(worker.grammars.counts().step_work, work);
    }
  }
}

TEST(MasksDuringStep, OtherThreadsComputeThemWhileTheForwardPassRuns) {
  GrammarWorker worker({}, {});
  const worker::Request& request = worker.Add(Repeating(7, 7, 20), kCycle);
  for (int step = 0; step < 2; ++step) worker.Step();
  int64_t work = 0;
  worker.model.on_forward = [&] {
    while (worker.grammars.counts().step_work == work) std::this_thread::yield();
  };
  for (int step = 2; step < 20; ++step) {
    work = worker.grammars.counts().step_work;
    worker.Step();
  }
  EXPECT_EQ(request.sequence.remaining(), 0);
}

TEST(MasksDuringStep, AGrammarThatFailsEndsOnlyItsOwnAnswer) {
  for (const ModelTraits& traits : kKindsOfStep) {
    GrammarWorker worker(traits, {});
    const worker::Request& failing = worker.Add(Repeating(7, 7, 20), R"(root ::= "abcdaz")");
    ExpectRightAnswers(worker);
    EXPECT_EQ(failing.sequence.answer().size(), 5);
    EXPECT_THAT(failing.sequence.matcher->status().ToString(), testing::HasSubstr("no token for"));
  }
}

}  // namespace
}  // namespace tandem::simulation
