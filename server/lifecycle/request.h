#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "server/lifecycle/effects.h"
#include "server/lifecycle/generation.h"
#include "server/lifecycle/metrics.h"
#include "server/lifecycle/try_counter.h"
#include "server/lifecycle/worker_registry.h"

namespace tandem::server {

class Request;

// The state that all of a router's requests share.
struct SharedState {
  WorkerRegistry registry;
  Metrics& metrics;
  int vocab_size = 0;
  Timeouts timeouts;
  Effects effects;
  // The time of the event that is being handled: the real one for outputs, and that of the
  // router's AwakeClock for everything that waits.
  Time real_time;
  Time now;
  // When the router last woke from a pause in which its workers may have dropped it.
  std::optional<Time> resumed;
  // The attempts that are under way.
  absl::flat_hash_map<uint64_t, Request*> attempts;
  uint64_t last_attempt = 0;
};

// One request's way through the pools, as worker.proto describes it, in as many attempts as it
// takes. An attempt has a prefill half and a decode half. The On... functions take a worker's
// messages about the current attempt.
class Request {
 public:
  Request(RequestId id, AdmissionId call, Generation generation, SharedState& shared);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // Begins an attempt if none is under way and both pools can serve. Fails the request if a pool
  // has had no worker for it for Timeouts::empty_pool. After LeaveQueue, it picks a rank again.
  void Place();
  // Call it several times a second. It also calls Place.
  void Tick();
  // Call it when a worker has joined, since the context may have grown.
  void ExtendToContext();
  // Gives up its place in that pool if it still queues there. Place must follow.
  void LeaveQueue(cluster::Pool pool);
  // Ends the request with an error, and frees both halves.
  void Fail(const absl::Status& error);
  // See Dispatcher::PlacePrefill.
  std::optional<Placement> PlacePrefill(cluster::Prefill message, const Demand& demand,
                                        const PrefixMatch& match);

  // Whether a half of the current attempt is on this worker, under this number. Only then may the
  // next five be called.
  bool IsCurrent(WorkerKey worker, uint64_t attempt) const;
  void OnComputing(WorkerKey from);
  void OnReserved(WorkerKey from, const cluster::KvTarget& target);
  void OnOutput(WorkerKey from, const cluster::Tokens::Output& output);
  void OnDone(WorkerKey from);
  void OnFailed(WorkerKey from, const cluster::Failed& failed);
  // These two may be called for any worker, also for one that has no part in this request. One that
  // is exiting has taken nothing from this router, and that is no fault.
  void OnWorkerExiting(WorkerKey worker);
  void OnWorkerLost(WorkerKey worker, TryCounter::LostWorker lost, std::string_view reason);

  // Whether it is on this draining worker, or may yet need it. `others` is the largest context of
  // the pool's workers that stay.
  bool MayNeed(WorkerKey key, const Worker& worker, int others) const;

  RequestId id() const { return id_; }
  bool has_token() const { return generation_.generated() > 0; }
  // Whether a worker is computing it, as opposed to its waiting for a worker, for pages or for a
  // turn in prefill.
  bool running() const {
    return phase_ >= Phase::kComputingPrompt && phase_ != Phase::kHoldingFirstToken;
  }
  // Whether it has had its last output. It then ignores everything.
  bool ended() const { return phase_ == Phase::kEnded; }

 private:
  // In the order in which an attempt goes through them.
  enum class Phase {
    kUnplaced,
    kMatchingPrefix,
    kQueuedInPrefill,
    // Decode's pages are reserved meanwhile. The next phase is skipped if that is done first.
    kComputingPrompt,
    kHoldingFirstToken,
    kTransferring,
    kDecoding,
    kEnded
  };

  bool reserving() const { return phase_ >= Phase::kComputingPrompt && lacks_pages_ && !ended(); }
  void BeginAttempt();
  // Picks a decode rank, and asks it for pages.
  void Reserve(std::span<const WorkerKey> avoided);
  void CancelReservation();
  // Returns why no attempt can begin now, if none can.
  absl::Status CheckPools();
  // The least context of a worker that can take the next attempt.
  int LeastContext(cluster::Pool pool) const;
  Demand DecodeDemand() const;
  void Involve(WorkerKey worker);
  void StartDecoding(const cluster::Tokens::Output& first_token);
  // Passes tokens on to the client, and ends the attempt if they are its last.
  void Deliver(const cluster::Tokens::Output& output);
  void Emit(TokenOutput&& output);
  void Release(std::optional<Placement>& placement);
  // Forgets the worker's placement without sending Cancel. Returns whether the attempt still needed
  // it.
  bool DropPlacement(WorkerKey worker);
  // Cancels what is left of the attempt.
  void Abandon();
  // The attempt has failed. `lost` is the worker whose stream has ended, if that is the cause.
  void Retry(std::string_view reason, TryCounter::Reporter reporter = TryCounter::Reporter::kNone,
             std::optional<TryCounter::LostWorker> lost = std::nullopt);

  RequestId id_;
  AdmissionId call_;
  Generation generation_;
  SharedState& shared_;
  // False while its limit comes from a context to which some pool has had nothing to say.
  bool fitted_ = false;
  Phase phase_ = Phase::kUnplaced;
  uint64_t attempt_ = 0;
  // The number of the decode half, or 0 before its first Reserve. A reservation that moves gets a
  // new one, so that a late answer from its old place is ignored.
  uint64_t decode_attempt_ = 0;
  // Whether the attempt needs a decode half, and that has not reported its pages yet.
  bool lacks_pages_ = false;
  // Set in kHoldingFirstToken. A request that has shown its client a token no longer counts towards
  // the queue's limit, and its client expects the next token soon.
  std::unique_ptr<cluster::Tokens::Output> first_token_;
  // The length at which the attempt ends. On a small worker, that may be before the answer does.
  int attempt_end_ = 0;
  // When it began to wait for decode's pages, or last looked for a better place to wait.
  Time queued_since_;
  int outputs_ = 0;
  std::optional<Placement> prefill_;
  std::optional<Placement> decode_;
  // The workers of the current attempt, prefill's first.
  std::vector<WorkerKey> involved_;
  std::vector<Incarnation> incarnations_;
  // The workers of all attempts that have failed since decode's last token.
  std::vector<WorkerKey> suspects_;
  TryCounter tries_;
  std::optional<Time> pool_empty_since_;
};

}  // namespace tandem::server
