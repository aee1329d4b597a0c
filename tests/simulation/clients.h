// The clients of a simulated cluster, and what each of them is owed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/simulation/simulated_cluster.h"

namespace tandem::simulation {

// A client gets the answer of an undisturbed run, or a beginning of it and an error for which there
// is an excuse. Anything else is reported as a test failure.
class Clients {
 public:
  Clients(std::mt19937& random, SimulatedCluster& cluster, Tally& tally);

  // A random router accepts a random call, unless it is paused or stopping.
  void Arrive();
  void HangUp();
  // Submits the calls that have been tokenized, and lets a stopping router exit once it is idle.
  void RunOnce();
  // Does what SIGTERM does to a router.
  void Stop(RouterProcess& router);

  // A fault may cost each request one try.
  void CountFault() { ++faults_; }
  // The calls that come after this time may find a pool empty.
  void PromiseWorkersUntil(Time time) { promised_until_ = time; }

  // Whether every call at a router that runs has been submitted.
  bool Submitted() const;
  void CheckAnswers() const;

 private:
  struct Client {
    RouterProcess* router;
    server::AdmissionId admission;
    Time accepted;
    Time tokenized;
    std::vector<Token> prompt;
    std::optional<int> max_tokens;
    std::string stop;
    uint64_t group = 0;
    // Whether the router had a large worker in each pool when it accepted the call.
    bool owed_full_context = false;
    // Its number at the router, once it is submitted.
    uint64_t request = 0;
    bool hung_up = false;
    // Its failed tries since decode's last token, and those that no attempt has followed yet.
    int tries = 0;
    int new_tries = 0;
    // The length of its sequence when its last attempt began.
    int length = 0;
  };

  bool OneIn(int count) { return random_() % count == 0; }
  void DrawPrompt();
  void OnAttempt(const cluster::Sequence& sequence);
  void CheckAnswer(const Client& client) const;
  void CheckExcuse(const Client& client, const absl::Status& error) const;

  std::mt19937& random_;
  SimulatedCluster& cluster_;
  Tally& tally_;
  std::vector<Client> clients_;
  std::vector<RouterProcess*> stopping_;
  std::vector<Token> prompt_;
  int faults_ = 0;
  std::optional<Time> promised_until_;
};

}  // namespace tandem::simulation
