// Clients, workers and faults in a random order that a seed replays. The router's life cycle and
// the workers are the real code; time, the network and the model are made up. Whatever happens, a
// client gets the answer of an undisturbed run, or a beginning of it and an error; and nothing is
// left.
#include <gmock/gmock.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "tests/server/support.h"
#include "tests/simulation/simulated_worker.h"

namespace tandem::simulation {
namespace {

using server::FinishReason;
using server::RequestId;
using server::WorkerKey;

struct Client {
  std::string expected_text;
  FinishReason expected_finish = FinishReason::kLength;
  int expected_tokens = 0;
  bool hung_up = false;
};

// Plain generation, with none of the life cycle's code.
Client Expect(std::vector<Token> tokens, int max_tokens, const std::string& stop) {
  Client client;
  while (client.expected_tokens < max_tokens && client.expected_finish != FinishReason::kStop) {
    const Token token = tokens.emplace_back(NextToken(tokens));
    ++client.expected_tokens;
    std::string& text = client.expected_text;
    const size_t searched = text.size() - std::min(text.size(), stop.size());
    text += server::TestTokenizer().Decode({&token, 1}, /*skip_special=*/true);
    const size_t found = text.find(stop, searched);
    if (found != std::string::npos) text.resize(found);
    if (token == server::kEndOfText || found != std::string::npos)
      client.expected_finish = FinishReason::kStop;
  }
  return client;
}

// What happened over all schedules, so that a test can tell that every path was taken.
struct Tally {
  server::Metrics metrics;
  std::map<std::string, int> seen;
};

class Simulation {
 public:
  Simulation(uint32_t seed, bool faults, Tally& tally)
      : random_(seed),
        faults_(faults),
        seen_(tally.seen),
        router_({.vocab_size = server::kVocabSize, .context = 1000, .max_queue = 7},
                tally.metrics) {}

  void Run() {
    AddWorkers();
    if (OneIn(2)) AddWorkers();
    const int calm = 20 + static_cast<int>(random_() % 400);
    for (int turn = 0; turn < 700; ++turn) {
      if (OneIn(turn < 40 ? 8 : 120)) Submit();
      if (OneIn(200)) HangUp();
      if (OneIn(calm)) ChangePools();
      if (faults_ && OneIn(calm)) network_->Break(random_);
      RunOnce();
    }
    AddWorkers();
    for (int turn = 0; turn < 100000 && !Settled(); ++turn) RunOnce();
    ASSERT_TRUE(Settled()) << "a request never ended, or a worker was left holding one";
    for (const auto& [key, worker] : workers_) EXPECT_EQ(worker->load().kv_pages_used, 0);
    for (const auto& [key, worker] : dispatcher_.registry().workers()) {
      EXPECT_EQ(worker.requests() + worker.ranks[0].tokens + worker.ranks[0].squared_tokens, 0);
    }
    CheckClients();
    seen_["late writes"] += network_->late_writes();
  }

 private:
  bool OneIn(int count) { return random_() % count == 0; }

  void Join(std::unique_ptr<SimulatedWorker> worker) {
    const WorkerKey key{++last_key_};
    const cluster::Hello hello =
        server::HelloOf(std::to_string(last_key_), worker->pool(), kWorkerPages);
    worker->Connect();
    workers_[key] = std::move(worker);
    EXPECT_TRUE(router_.Join(key, hello, now_).ok());
  }
  void AddWorker(cluster::Pool pool) { Join(std::make_unique<SimulatedWorker>(pool, network_)); }
  void AddWorkers() {
    AddWorker(cluster::POOL_PREFILL);
    AddWorker(cluster::POOL_DECODE);
  }
  auto AnyWorker() { return std::next(workers_.begin(), random_() % workers_.size()); }

  void Submit() {
    // Most prompts begin like the last one, and many leave it next to the edge of a page.
    const auto length = [&] {
      return OneIn(2) ? 1 + random_() % 130 : 63 + random_() % 3 + 64 * (random_() % 2);
    };
    if (OneIn(4)) prompt_.clear();
    prompt_.resize(std::min<size_t>(prompt_.size(), length()));
    for (const size_t end = length(); prompt_.size() < end;)
      prompt_.push_back(random_() % server::kVocabSize);
    if (!OneIn(5)) return SubmitChoice(0);
    const uint64_t group = clients_.size() + 1;
    for (int choice = 0; choice < 2; ++choice) SubmitChoice(group);
  }

  void SubmitChoice(uint64_t group) {
    const int max_tokens = 1 + random_() % (OneIn(2) ? 8 : 250);
    const std::string stop = OneIn(3) ? "e b" : "no token has this";
    clients_.push_back(Expect(prompt_, max_tokens, stop));
    router_.Submit(server::GenerationOf(prompt_, max_tokens, group), {stop}, now_);
  }

  void HangUp() {
    if (clients_.empty()) return;
    const size_t index = random_() % clients_.size();
    clients_[index].hung_up = true;
    dispatcher_.Cancel(RequestId{index + 1}, now_);
  }

  // Without faults this is a rolling update: a worker drains once its successor has joined.
  void ChangePools() {
    if (workers_.empty()) return AddWorkers();
    const auto& [key, victim] = *AnyWorker();
    if (workers_.size() > 6) return;
    if (!faults_ || OneIn(2)) AddWorker(victim->pool());
    if (!faults_ || OneIn(4)) {
      if (OneIn(2)) return victim->Drain();
      EXPECT_TRUE(dispatcher_.Drain(std::to_string(static_cast<uint64_t>(key))).ok());
    } else if (OneIn(3)) {
      victim->frozen = true;
    } else {
      ++seen_["lost"];
      Remove(key, /*survives=*/OneIn(3));
    }
  }

  // One that survives has only lost its stream, and joins again.
  void Remove(WorkerKey key, bool survives) {
    std::unique_ptr<SimulatedWorker> worker = std::move(workers_.extract(key).mapped());
    router_.Leave(key, now_);
    if (!survives) return;
    worker->frozen = false;
    worker->Disconnect();
    Join(std::move(worker));
  }

  void RunOnce() {
    now_ += std::chrono::milliseconds(random_() % 100);
    if (!workers_.empty()) {
      auto& [key, worker] = *AnyWorker();
      if (worker->frozen && OneIn(40)) worker->frozen = false;
      if (!worker->frozen) Act(key, *worker);
    }
    if (OneIn(2)) network_->Deliver(random_);
    if (now_ >= next_tick_) {
      next_tick_ = now_ + std::chrono::seconds(1);
      for (const auto& [key, worker] : workers_) {
        if (!worker->frozen) router_.Receive(key, heartbeat_, now_);
      }
      dispatcher_.Tick(now_);
    }
    CarryOutEffects();
  }

  void Act(WorkerKey key, SimulatedWorker& worker) {
    while (!OneIn(3)) worker.Read();
    while (!OneIn(3)) worker.SendKv(random_);
    const bool drained = worker.RunOnce();
    for (; !worker.outbox.empty() && (drained || !OneIn(3)); worker.outbox.pop_front()) {
      router_.Receive(key, worker.outbox.front(), now_);
    }
    if (!drained) return;
    ++seen_["drained"];
    Remove(key, /*survives=*/false);
  }

  // The KV index and the detokenizers run outside the life cycle's lock, so they may lag behind it,
  // and outputs may overtake each other.
  void CarryOutEffects() {
    server::Effects& effects = dispatcher_.effects();
    if (!OneIn(3)) router_.RoutePrefills(now_);
    if (OneIn(4)) {
      std::ranges::shuffle(effects.outputs, random_);
      router_.DeliverOutputs(now_);
    }
    for (auto& [key, message] : std::exchange(effects.messages, {})) {
      if (workers_.contains(key)) workers_.at(key)->inbox.push_back(std::move(message));
    }
    for (const WorkerKey key : std::exchange(effects.evicted, {})) {
      ++seen_["silent"];
      Remove(key, /*survives=*/OneIn(2));
    }
  }

  bool Settled() {
    const auto idle = [](const auto& entry) {
      return entry.second->load().idle() && entry.second->inbox.empty();
    };
    return dispatcher_.waiting() + dispatcher_.running() == 0 && router_.settled() &&
           std::ranges::all_of(workers_, idle);
  }

  void CheckClients() {
    for (size_t i = 0; i < clients_.size(); ++i) {
      const Client& client = clients_[i];
      const server::Received& received = router_.received(i + 1);
      EXPECT_TRUE(received.ended);
      seen_["tokens"] += received.usage.completion_tokens;
      if (const int cached = received.usage.cached_tokens; cached > 0) {
        ++seen_[cached % kPageTokens == 0 ? "cache hits" : "copied pages"];
      }
      if (received.error.ok()) {
        EXPECT_EQ(received.text, client.expected_text);
        EXPECT_EQ(received.finish, client.expected_finish);
        EXPECT_EQ(received.usage.completion_tokens, client.expected_tokens);
        ++seen_[FinishReasonName(received.finish)];
        continue;
      }
      EXPECT_THAT(client.expected_text, testing::StartsWith(received.text));
      EXPECT_TRUE(client.hung_up || !absl::IsCancelled(received.error));
      EXPECT_FALSE(absl::IsInvalidArgument(received.error)) << received.error;
      for (const char* words : {"hung up", "queue is full", "times in a row", "no worker"}) {
        if (Message(received.error).find(words) != std::string_view::npos) ++seen_[words];
      }
    }
  }

  std::mt19937 random_;
  bool faults_;
  std::map<std::string, int>& seen_;
  server::TestRouter router_;
  server::Dispatcher& dispatcher_ = router_.dispatcher;
  const cluster::WorkerMessage heartbeat_ = server::HeartbeatMessage();
  server::Time now_;
  server::Time next_tick_;
  uint64_t last_key_ = 0;
  const std::shared_ptr<Network> network_ = std::make_shared<Network>();
  std::map<WorkerKey, std::unique_ptr<SimulatedWorker>> workers_;
  std::vector<Client> clients_;
  std::vector<Token> prompt_;
};

std::map<std::string, int> Simulate(uint32_t schedules, bool faults) {
  spdlog::set_level(spdlog::level::off);
  Tally tally;
  for (uint32_t seed = 0; seed < schedules && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation(seed, faults, tally).Run();
  }
  EXPECT_EQ(ReadMetric(tally.metrics, "tandem_generation_tokens_total"), tally.seen["tokens"]);
  for (const char* name : {"migrations", "preemptions"}) {
    tally.seen[name] = ReadMetric(tally.metrics, fmt::format("tandem_request_{}_total", name));
  }
  return tally.seen;
}

TEST(Simulation, ASeedReplaysItsSchedule) { EXPECT_EQ(Simulate(50, true), Simulate(50, true)); }

TEST(Simulation, DrainsAndPreemptionFailNoRequest) {
  std::map<std::string, int> seen = Simulate(1000, /*faults=*/false);
  for (const char* event :
       {"stop", "length", "drained", "preemptions", "hung up", "cache hits", "copied pages"}) {
    EXPECT_GT(seen[event], 10) << event;
  }
  EXPECT_EQ(seen["times in a row"] + seen["no worker"], 0);
}

TEST(Simulation, NoFaultCorruptsAnAnswerOrLeaksAPage) {
  std::map<std::string, int> seen = Simulate(10'000, /*faults=*/true);
  for (const char* event : {"stop", "length", "drained", "preemptions", "hung up", "migrations",
                            "lost", "silent", "late writes", "queue is full", "times in a row",
                            "no worker", "cache hits", "copied pages"}) {
    EXPECT_GT(seen[event], 10) << event;
  }
}

}  // namespace
}  // namespace tandem::simulation
