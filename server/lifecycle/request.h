#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string_view>
#include <vector>

#include "server/lifecycle/effects.h"
#include "server/lifecycle/generation.h"
#include "server/lifecycle/metrics.h"
#include "server/lifecycle/worker_registry.h"

namespace tandem::server {

// A request fails after this many attempts in a row that gave no token.
inline constexpr int kMaxFailedTries = 3;
// It also fails after this many attempts in a row that gave only prefill's token. Otherwise a
// request that breaks every link or decode worker would break one for each of its tokens.
inline constexpr int kMaxTriesWithoutDecode = 10;

class Request;

// The state that all of a router's requests share.
struct SharedState {
  WorkerRegistry registry;
  Metrics& metrics;
  int vocab_size = 0;
  Timeouts timeouts;
  Effects effects;
  // The time of the event that is being handled.
  Time now;
  // The attempts that are under way.
  absl::flat_hash_map<uint64_t, Request*> attempts;
  uint64_t last_attempt = 0;
};

// One request's way through the pools, as worker.proto describes it, in as many attempts as it
// takes. An attempt has a prefill half and a decode half. The On... functions take a worker's
// messages about the current attempt.
class Request {
 public:
  Request(RequestId id, Generation generation, SharedState& shared);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // Begins an attempt if none is under way and both pools can serve. Fails the request if it does
  // not fit the context, or if a pool has been empty for Timeouts::empty_pool.
  void Place();
  // Gives up the attempt if it still waits for decode's pages, so that Place can pick again.
  void CancelReservation();
  // Ends the request with an error, and frees both halves.
  void Fail(const absl::Status& error);
  // See Dispatcher::PlacePrefill.
  std::optional<Placement> PlacePrefill(cluster::Prefill message, const Demand& demand,
                                        const PrefixMatch& match);

  void OnReserved(WorkerKey from, const cluster::KvTarget& target);
  void OnOutput(WorkerKey from, const cluster::Tokens::Output& output);
  void OnDone(WorkerKey from);
  void OnFailed(WorkerKey from, const cluster::Failed& failed);
  // May be called for any worker, also for one that has no part in this request.
  void OnWorkerLost(WorkerKey worker, std::string_view reason);

  RequestId id() const { return id_; }
  // Whether it has had a token.
  bool running() const { return generation_.generated() > 0; }
  // Whether it has had its last output. It then ignores everything.
  bool ended() const { return phase_ == Phase::kEnded; }

 private:
  // In the order in which an attempt goes through them.
  enum class Phase {
    kUnplaced,
    kReserving,
    kMatchingPrefix,
    kPrefilling,
    kTransferring,
    kDecoding,
    kEnded
  };

  int FinalLength() const { return generation_.length() + generation_.remaining(); }
  // Returns whether `pool` can serve. If not, the request waits, or fails once its time is up.
  bool AwaitPool(cluster::Pool pool);
  // `target` is null if the request needs no decode half.
  void LookUpPrefix(const cluster::KvTarget* target);
  void Deliver(const cluster::Tokens::Output& output);
  void Emit(TokenOutput&& output);
  void Release(std::optional<Placement>& placement);
  // Forgets the worker's placement without sending Cancel. Returns whether the attempt still needed
  // it.
  bool DropPlacement(WorkerKey worker);
  // Cancels what is left of the attempt.
  void Abandon();
  void Retry(std::string_view reason, bool counts_as_failure = true);

  RequestId id_;
  Generation generation_;
  SharedState& shared_;
  Phase phase_ = Phase::kUnplaced;
  uint64_t attempt_ = 0;
  int outputs_ = 0;
  std::optional<Placement> prefill_;
  std::optional<Placement> decode_;
  // The workers of the current attempt.
  std::vector<WorkerKey> involved_;
  // The workers of all attempts that have failed since decode's last token.
  std::vector<WorkerKey> suspects_;
  // The peer of the worker that last reported a failure, until it shows that it is alive.
  std::vector<WorkerKey> maybe_dead_;
  int failed_tries_ = 0;
  int tries_without_decode_ = 0;
  std::optional<Time> pool_empty_since_;
};

}  // namespace tandem::server
