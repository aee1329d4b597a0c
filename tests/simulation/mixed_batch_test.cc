// The step loop with a service that runs both phases, alone and as the ranks of a unit.
#include <gtest/gtest.h>

#include <barrier>
#include <cstring>
#include <thread>

#include "tests/simulation/requests.h"
#include "worker/step_loop.h"

namespace tandem::simulation {
namespace {

// It puts every request into every step: a chunk of its prompt, or its next decode token. With
// `one_at_a_time`, it schedules nothing while its last step is in flight.
class BothPhases final : public worker::Service {
 public:
  explicit BothPhases(engine::Engine& model) : model_(model) {}

  const worker::Request& Add(const cluster::Sequence& message) {
    worker::Request& request = *requests_.emplace_back(std::make_shared<worker::Request>(
        worker::AttemptId{sink_, requests_.size()},
        worker::Sequence::Read(message, 0, model_.info()).value()));
    request.lease = model_.kv().pool().Reserve(request.final_length).value();
    request.runs_drafter = model_.drafter() != nullptr;
    if (request.runs_drafter) request.AllowDrafts(*model_.drafter(), 2);
    return request;
  }

  void OnMessage(const std::shared_ptr<worker::Outbox>&, const cluster::RouterMessage&) override {}
  void OnRouterLeft(const worker::Outbox&) override {}
  void Schedule(worker::Batch& batch, bool requests_in_flight) override {
    if (one_at_a_time && requests_in_flight) return;
    for (const auto& request : requests_) {
      if (const int left = request->prefill_length - request->computed; left > 0) {
        batch.AddPrefill(*request, std::min(left, 16));
      } else if (request->has_work()) {
        batch.AddDecode(*request);
      }
    }
  }
  void OnStepDone(const worker::Batch&) override {}
  worker::Load load() const override {
    const auto unfinished = [](const auto& request) { return request->sequence.remaining() > 0; };
    return {.running = static_cast<int>(std::ranges::count_if(requests_, unfinished))};
  }

  bool one_at_a_time = false;

 private:
  engine::Engine& model_;
  const std::shared_ptr<worker::Outbox> sink_ = std::make_shared<worker::Outbox>();
  std::vector<std::shared_ptr<worker::Request>> requests_;
};

struct CombinedRank {
  explicit CombinedRank(const ModelTraits& traits, ep::ProcessGroup* group = nullptr)
      : model(traits), loop({options, model, inbox, metrics}, service, nullptr, group) {}

  const worker::WorkerOptions options{.mtp = 2};
  HashModel model;
  worker::Inbox inbox;
  worker::Metrics metrics{"any"};
  BothPhases service{model};
  worker::StepLoop loop;
};

std::vector<Token> AnswerOf(const worker::Request& request) {
  return {request.sequence.answer().begin(), request.sequence.answer().end()};
}

TEST(MixedBatch, PromptChunksAndDecodeTokensShareAStep) {
  for (const ModelTraits traits : {ModelTraits{},
                                   {.asynchronous = true},
                                   {.drafter = true},
                                   {.asynchronous = true, .state_slots = 3}}) {
    CombinedRank rank(traits);
    const std::vector messages{Repeating(7, 100, 9), Repeating(8, 5, 30), Repeating(9, 40, 30)};
    std::vector<const worker::Request*> requests;
    requests.reserve(messages.size());
    for (const auto& message : messages) requests.push_back(&rank.service.Add(message));
    while (rank.loop.RunOnce(/*wait=*/false).value().stepped) {
    }
    for (size_t i = 0; i < messages.size(); ++i) {
      EXPECT_EQ(AnswerOf(*requests[i]), PlainAnswer(messages[i]));
    }
    // The longest prompt takes seven steps, and the shortest one.
    EXPECT_EQ(rank.model.counts().mixed_steps, 6);
    EXPECT_EQ(rank.model.counts().placeholders, traits.asynchronous ? 8 + 29 + 29 : 0);
  }
}

// A model with state slots has its masks computed before the step.
TEST(MixedBatch, WithStateAGrammarMakesOnlyTheStepsThatSampleForItWait) {
  CombinedRank rank({.asynchronous = true, .state_slots = 1});
  cluster::Sequence message = Repeating(7, 20, 3);
  message.set_grammar("never compiled");
  const worker::Request& request = rank.service.Add(message);
  // The first chunk samples nothing, and no step follows the last token.
  for (const int in_flight : {1, 0, 0, 1, 0}) {
    ASSERT_TRUE(rank.loop.RunOnce(/*wait=*/false).ok());
    EXPECT_EQ(rank.model.counts().in_flight, in_flight);
  }
  EXPECT_EQ(AnswerOf(request), PlainAnswer(message));
}

// Two ranks on two threads of one process.
class ThreadGroup final : public ep::ProcessGroup {
 public:
  struct Shared {
    std::barrier<> barrier{2};
    std::array<std::span<const std::byte>, 2> offers;
  };

  ThreadGroup(Shared& shared, int rank) : shared_(shared), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return 2; }
  std::string host() const override { return "127.0.0.1"; }
  void SetTimeout(std::chrono::milliseconds) override {}
  absl::Status AllToAll(const ep::AllToAllBuffers&, ep::Channel) override {
    return Unimplemented("not used");
  }
  absl::Status AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    ++all_gathers;
    shared_.offers[rank_] = own;
    shared_.barrier.arrive_and_wait();
    for (size_t i = 0; i < 2; ++i) {
      std::memcpy(&all[i * own.size()], shared_.offers[i].data(), own.size());
    }
    shared_.barrier.arrive_and_wait();
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<std::string>> AllGatherParts(std::string_view own) override {
    ++all_gathers;
    shared_.offers[rank_] = std::as_bytes(std::span(own));
    shared_.barrier.arrive_and_wait();
    std::vector<std::string> parts;
    parts.reserve(shared_.offers.size());
    for (const std::span<const std::byte> offer : shared_.offers) {
      parts.emplace_back(reinterpret_cast<const char*>(offer.data()), offer.size());
    }
    shared_.barrier.arrive_and_wait();
    return parts;
  }

  int all_gathers = 0;

 private:
  Shared& shared_;
  const int rank_;
};

class TwoRanks : public testing::Test {
 protected:
  // Runs both ranks' loops until they have drained, and passes their wake-ups on as a leader does.
  void Drain() {
    const auto leader = std::make_shared<worker::Outbox>();
    const std::array events{busy_.loop.Events(), other_.loop.Events()};
    cluster::RouterMessage release;
    release.mutable_release();
    for (const auto& rank : events) {
      rank.joined(leader);
      rank.received(leader, release);
    }
    const std::jthread relay([&] {
      std::vector<cluster::WorkerMessage> messages;
      while (leader->Take(std::chrono::steady_clock::now() + std::chrono::hours(1), messages)) {
        for (const cluster::WorkerMessage& message : messages) {
          if (!message.has_wake()) continue;
          cluster::RouterMessage wake;
          *wake.mutable_wake() = message.wake();
          for (const auto& rank : events) rank.received(leader, wake);
        }
      }
    });
    std::stop_source drain;
    drain.request_stop();
    std::jthread other([&] { EXPECT_TRUE(other_.loop.Run(drain.get_token()).ok()); });
    EXPECT_TRUE(busy_.loop.Run(drain.get_token()).ok());
    other.join();
    leader->Close();
  }

  ThreadGroup::Shared shared_;
  ThreadGroup busy_group_{shared_, 0};
  ThreadGroup other_group_{shared_, 1};
  CombinedRank busy_{{.asynchronous = true, .state_slots = 1}, &busy_group_};
  CombinedRank other_{{.asynchronous = true}, &other_group_};
};

TEST_F(TwoRanks, AgreeOnceForEachStepAndLaunchWithTheMergedMetadata) {
  const cluster::Sequence message = Repeating(7, 10, 20);
  const worker::Request& request = busy_.service.Add(message);
  other_.service.Add(Repeating(8, 10, 20));
  Drain();
  EXPECT_EQ(AnswerOf(request), PlainAnswer(message));
  EXPECT_EQ(busy_.model.counts().steps, 20);
  EXPECT_EQ(busy_.model.counts().last_unit.tokens, 2);
  // One more round finds that there is no batch, and one that both have drained.
  EXPECT_EQ(busy_group_.all_gathers, 22);
}

TEST_F(TwoRanks, ARankThatOnlyWaitedForAResultWakesTheOther) {
  const cluster::Sequence message = Repeating(7, 10, 20);
  const worker::Request& request = busy_.service.Add(message);
  busy_.service.one_at_a_time = true;
  Drain();
  EXPECT_EQ(AnswerOf(request), PlainAnswer(message));
  EXPECT_EQ(other_.model.counts().steps, 20);
  EXPECT_EQ(busy_.model.counts().in_flight + other_.model.counts().in_flight, 0);
}

TEST_F(TwoRanks, BothWaitForAStepWhoseResultsOneOfThemNeeds) {
  cluster::Sequence constrained = Repeating(7, 10, 20);
  constrained.set_grammar("never compiled");
  busy_.service.Add(constrained);
  other_.service.Add(Repeating(8, 10, 20));
  Drain();
  EXPECT_EQ(other_.model.counts().steps, 20);
  EXPECT_EQ(other_.model.counts().placeholders, 0);
}

}  // namespace
}  // namespace tandem::simulation
