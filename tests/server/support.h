// Messages, requests and a single-threaded router, for tests that drive the life cycle by hand.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "server/frontend/output_processor.h"
#include "server/lifecycle/dispatcher.h"

namespace tandem::server {

inline constexpr int kVocabSize = 1024;
inline constexpr Token kEndOfText = 1;
// In tiny-v3's expected.jsonl, "The code is carpet." begins with these tokens.
inline constexpr Token kThe = 261, kCode = 309, kIs = 260, kCarpet = 588;

// The tokenizer of tiny-v3.
const text::Tokenizer& TestTokenizer();

// kEndOfText is its stop token.
Generation GenerationOf(const std::vector<Token>& prompt, std::optional<int> max_tokens,
                        uint64_t group = 0, const std::string& request_id = "");
// For OutputProcessor::Start.
OutputProcessor::Prompt PromptOf(int tokens, const std::vector<std::string>& stops = {},
                                 int choices = 1);

// What a client has received so far.
struct Received {
  std::string text;
  FinishReason finish = FinishReason::kNone;
  absl::Status error;
  Usage usage;
  bool ended = false;
};

// A Dispatcher with the parts that work outside its lock: the KV index, and an OutputProcessor for
// each request. Unlike Cluster it has no threads, so a test decides when each part gets its turn.
// The effects' messages, evictions and log are left to the test.
class TestRouter {
 public:
  TestRouter(const DispatcherOptions& options, Metrics& metrics)
      : dispatcher(options, metrics), metrics_(metrics) {}

  // Returns the request's number. They count from 1.
  uint64_t Submit(Generation generation, const std::vector<std::string>& stops, Time now,
                  std::optional<AdmissionId> call = std::nullopt);
  absl::Status Join(WorkerKey key, const cluster::Hello& hello, Time now);
  void Receive(WorkerKey key, const cluster::WorkerMessage& message, Time now);
  void Leave(WorkerKey key, Time now);

  // These carry out the effects that are waiting. DeliverOutputs aborts if a request has an output
  // after its last, or an event after its end.
  void RoutePrefills(Time now);
  void DeliverOutputs(Time now);
  // Calls both until they have nothing left to do.
  void Settle(Time now);
  bool settled();

  const Received& received(uint64_t request) const { return clients_.at(request - 1).received; }

  Dispatcher dispatcher;
  KvIndex kv_index;

 private:
  struct Client {
    Client(Metrics& metrics, Time arrival) : outputs(metrics, arrival, [] {}) {}

    OutputProcessor outputs;
    Received received;
    int max_index = 0;
    std::optional<int> last_index;
  };

  Metrics& metrics_;
  std::deque<Client> clients_;
};

cluster::Hello HelloOf(const std::string& id, cluster::Pool pool, int kv_pages = 64);
cluster::WorkerMessage HeartbeatMessage();
cluster::WorkerMessage ComputingMessage(uint64_t attempt);
cluster::WorkerMessage ReservedMessage(uint64_t attempt, uint64_t ticket = 0);
cluster::WorkerMessage TokensMessage(uint64_t attempt, const std::vector<Token>& tokens);
cluster::WorkerMessage DoneMessage(uint64_t attempt);
cluster::WorkerMessage FailedMessage(uint64_t attempt, cluster::Failed::Cause cause,
                                     const std::string& reason = "the link broke");

// The value of one series, such as `tandem_requests_total{outcome="failed"}`. It must exist.
double ReadMetric(Metrics& metrics, const std::string& series);

}  // namespace tandem::server
