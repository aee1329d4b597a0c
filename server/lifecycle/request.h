#pragma once

#include <absl/container/flat_hash_map.h>

#include <chrono>
#include <optional>
#include <string_view>
#include <vector>

#include "server/lifecycle/answer.h"
#include "server/lifecycle/effects.h"
#include "server/lifecycle/registry.h"
#include "server/metrics.h"

namespace tandem::server {

// In a row, each without a token.
inline constexpr int kMaxFailedTries = 3;
// In a row, each with no token but prefill's. Otherwise a request that breaks every link or decode
// worker would go on to break one for each of its tokens.
inline constexpr int kMaxTriesWithoutDecode = 10;

class Request;

// What all of a router's requests share.
struct Surroundings {
  Registry registry;
  Metrics& metrics;
  int vocab_size = 0;
  Timeouts::Duration empty_pool_timeout;
  Effects effects;
  // The time of the event that is being handled.
  Time now;
  // The attempts that are under way.
  absl::flat_hash_map<uint64_t, Request*> attempts;
  uint64_t last_attempt = 0;
};

// One request's way through the pools, as worker.proto describes it, in as many attempts as it
// takes. The On... functions take a worker's messages about the current attempt.
class Request {
 public:
  Request(RequestId id, Answer answer, Time arrival, Surroundings& surroundings);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // Begins an attempt if none is under way and both pools can serve. Fails the request if it does
  // not fit the context, or has found a pool empty for too long.
  void Place();
  // Queues anew if it still waits for decode's pages, since another worker may have them now.
  void Reconsider();
  // Ends the request with an error, and frees both halves.
  void Fail(const absl::Status& error);

  void OnReserved(WorkerKey from, const cluster::KvTarget& target);
  void OnOutput(WorkerKey from, const cluster::Tokens::Output& output);
  void OnDone(WorkerKey from);
  void OnFailed(WorkerKey from, const cluster::Failed& failed);
  // For any worker, also one that has no part in this request.
  void OnWorkerLost(WorkerKey worker, std::string_view reason);

  RequestId id() const { return id_; }
  // Whether it has had a token.
  bool running() const { return answer_.usage().completion_tokens > 0; }
  // Whether it has had its last update. It then ignores everything.
  bool ended() const { return phase_ == Phase::kEnded; }

 private:
  enum class Phase { kUnplaced, kReserving, kPrefilling, kTransferring, kDecoding, kEnded };

  int FinalLength() const { return answer_.length() + answer_.remaining(); }
  // Returns false, having begun or ended the wait, if `pool` cannot serve.
  bool AwaitPool(cluster::Pool pool);
  void SendPrefill(const cluster::KvTarget* target);
  void Deliver(const cluster::Tokens::Output& output);
  // Once, at the first token, or with nothing at an end that comes before it.
  void CountPrompt(const std::optional<Usage>& usage);
  // Forgets the worker's half, which needs no Cancel. Returns whether the attempt needed it still.
  bool DropHalf(WorkerKey worker);
  // Cancels what is left of the attempt.
  void Abandon();
  void Retry(std::string_view reason, bool counts = true);
  void End(const absl::Status& status);

  RequestId id_;
  Answer answer_;
  Surroundings& world_;
  Phase phase_ = Phase::kUnplaced;
  uint64_t attempt_ = 0;
  std::optional<Seat> prefill_;
  std::optional<Seat> decode_;
  // The current attempt's workers, and those of all that failed since decode's last token.
  std::vector<WorkerKey> involved_;
  std::vector<WorkerKey> suspects_;
  // The peer of the worker that last reported a failure, until it shows that it lives.
  std::vector<WorkerKey> maybe_dead_;
  int failed_tries_ = 0;
  int tries_without_decode_ = 0;
  Time arrival_;
  std::optional<Time> first_token_;
  Time last_token_;
  std::optional<Time> stranded_since_;
};

}  // namespace tandem::server
