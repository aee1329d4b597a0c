// The two kinds of peer that a router has.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "bench/stand_in/script.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::bench {

// Follows worker.proto with no model and no KV: it answers at once, from the script.
class Worker final : public Connection {
 public:
  Worker(const Poller& poller, const Address& join, cluster::Pool pool, int number, Script& script);

  bool welcomed() const { return welcomed_; }
  // Sends a heartbeat if one is due.
  void Heartbeat(Clock::time_point now);
  // Sends a token for each answer that has started.
  void Step();

 private:
  struct Answer {
    uint64_t seed = 0;
    std::span<const Token> rest;
    bool started = false;
  };

  void OnMessage(std::string_view bytes) override;
  void OnEnd() override { TANDEM_CHECK(!"the router has dropped a worker"); }
  void OnReserve(const cluster::Reserve& reserve);
  void OnPrefill(const cluster::Prefill& prefill);
  void SendDone(uint64_t attempt);

  Script& script_;
  bool welcomed_ = false;
  Clock::time_point heartbeat_due_;
  std::map<uint64_t, Answer> answers_;
  cluster::WorkerMessage step_;
};

// What clients have seen. Times are in seconds.
struct Measurements {
  int begun = 0;
  int ended = 0;
  // From the request to the first chunk.
  std::vector<double> first_tokens;
  // For each later chunk: since a worker sent the oldest token in it.
  std::vector<double> delays;
};

// Streams one chat at a time, and aborts unless the answer is the script's.
class Client final : public Connection {
 public:
  Client(const Poller& poller, const Address& grpc, int seed, Script& script)
      : Connection(poller, grpc), seed_(seed), script_(script) {}

  bool idle() const { return seen_ == nullptr; }
  // The lengths are in tokens. The prompt's is without the template's, and roughly.
  void Ask(int prompt, int answer, Measurements& seen);

 private:
  void OnMessage(std::string_view bytes) override;
  void OnEnd() override;

  const int seed_;
  Script& script_;
  Measurements* seen_ = nullptr;
  Clock::time_point asked_;
  std::span<const Token> expected_;
  std::string text_;
  // The tokens that have come whole, and their bytes.
  size_t tokens_ = 0;
  size_t token_bytes_ = 0;
  int chunks_ = 0;
  bool finished_ = false;
};

}  // namespace tandem::bench
