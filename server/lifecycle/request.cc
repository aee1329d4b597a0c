#include "server/lifecycle/request.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tandem::server {
namespace {

bool IsOn(const std::optional<Placement>& placement, WorkerKey worker) {
  return placement && placement->worker == worker;
}

}  // namespace

Request::Request(RequestId id, Generation generation, SharedState& shared)
    : id_(id), generation_(std::move(generation)), shared_(shared) {}

void Request::Place() {
  if (phase_ != Phase::kUnplaced) return;
  if (const absl::Status fit = generation_.FitTo(shared_.registry.Context()); !fit.ok()) {
    return Fail(fit);
  }
  if (!AwaitPool(cluster::POOL_PREFILL) || !AwaitPool(cluster::POOL_DECODE)) return;
  pool_empty_since_.reset();
  attempt_ = ++shared_.last_attempt;
  shared_.attempts[attempt_] = this;
  if (generation_.remaining() == 1) return LookUpPrefix(nullptr);

  phase_ = Phase::kReserving;
  decode_ = shared_.registry.Place({cluster::POOL_DECODE, generation_.length(), FinalLength()},
                                   /*match=*/{}, suspects_, shared_.now);
  involved_.push_back(decode_->worker);
  cluster::Reserve& reserve = *shared_.effects.Send(decode_->worker).mutable_reserve();
  reserve.set_attempt(attempt_);
  reserve.set_rank(decode_->rank);
  *reserve.mutable_sequence() = generation_.Continuation();
}

bool Request::AwaitPool(cluster::Pool pool) {
  if (shared_.registry.CanServe(pool, FinalLength())) return true;
  if (!pool_empty_since_) pool_empty_since_ = shared_.now;
  if (shared_.now - *pool_empty_since_ >= shared_.timeouts.empty_pool) {
    Fail(Unavailable("the {} pool has had no worker{} for {:g} s", PoolName(pool),
                     shared_.registry.CanServe(pool, 1) ? " with enough KV memory" : "",
                     InSeconds(shared_.timeouts.empty_pool)));
  }
  return false;
}

void Request::CancelReservation() {
  if (phase_ == Phase::kReserving) Abandon();
}

void Request::OnReserved(WorkerKey from, const cluster::KvTarget& target) {
  if (phase_ != Phase::kReserving || !IsOn(decode_, from)) return;
  std::erase(maybe_dead_, from);
  LookUpPrefix(&target);
}

void Request::LookUpPrefix(const cluster::KvTarget* target) {
  phase_ = Phase::kMatchingPrefix;
  PrefixLookup& lookup = shared_.effects.lookups.emplace_back();
  lookup.final_length = FinalLength();
  lookup.message.set_attempt(attempt_);
  *lookup.message.mutable_sequence() = generation_.Continuation();
  if (target != nullptr) *lookup.message.mutable_target() = *target;
}

std::optional<Placement> Request::PlacePrefill(cluster::Prefill message, const Demand& demand,
                                               const PrefixMatch& match) {
  TANDEM_CHECK(phase_ == Phase::kMatchingPrefix);
  if (!shared_.registry.CanServe(cluster::POOL_PREFILL, FinalLength())) {
    Abandon();
    Place();
    return std::nullopt;
  }
  phase_ = Phase::kPrefilling;
  prefill_ = shared_.registry.Place(demand, match, suspects_, shared_.now);
  involved_.push_back(prefill_->worker);
  message.set_rank(prefill_->rank);
  *shared_.effects.Send(prefill_->worker).mutable_prefill() = std::move(message);
  return prefill_;
}

void Request::OnOutput(WorkerKey from, const cluster::Tokens::Output& output) {
  const bool from_prefill = IsOn(prefill_, from);
  if (!from_prefill && !IsOn(decode_, from)) return;
  const bool expected = from_prefill ? phase_ == Phase::kPrefilling && output.tokens_size() == 1
                                     : phase_ >= Phase::kTransferring;
  if (!expected || !generation_.IsWellFormed(output, shared_.vocab_size)) {
    return Retry("a worker sent tokens that break the protocol");
  }
  phase_ = from_prefill ? Phase::kTransferring : Phase::kDecoding;
  maybe_dead_.clear();
  Deliver(output);
  if (!from_prefill || !decode_) return;
  cluster::Start& start = *shared_.effects.Send(decode_->worker).mutable_start();
  start.set_attempt(attempt_);
  start.set_first_token(output.tokens(0));
  *start.mutable_drafts() = output.drafts();
}

void Request::Deliver(const cluster::Tokens::Output& output) {
  failed_tries_ = 0;
  if (phase_ == Phase::kDecoding) {
    tries_without_decode_ = 0;
    suspects_.clear();
    shared_.registry.RecordSuccess(decode_->worker);
  }
  Emit(generation_.Append(output));
}

void Request::Emit(TokenOutput&& output) {
  if (output.last()) {
    Abandon();
    phase_ = Phase::kEnded;
  }
  output.index = outputs_++;
  output.time = shared_.now;
  shared_.effects.outputs.emplace_back(id_, std::move(output));
}

void Request::OnDone(WorkerKey from) {
  const bool expected = IsOn(prefill_, from) && phase_ >= Phase::kTransferring;
  if (DropPlacement(from) && !expected) Retry("a worker ended before the answer did");
}

void Request::OnFailed(WorkerKey from, const cluster::Failed& failed) {
  if (!DropPlacement(from)) return;
  if (failed.cause() == cluster::Failed::CAUSE_INVALID) {
    return Fail(InvalidArgument("{}", failed.message()));
  }
  if (failed.cause() == cluster::Failed::CAUSE_PREEMPTED) {
    shared_.metrics.CountPreemption();
    Abandon();
    return Place();
  }
  // It is no failure if a draining worker rejects a request that was already on its way.
  const bool counts_as_failure = !shared_.registry.Find(from)->draining;
  if (counts_as_failure && decode_) shared_.registry.RecordFailure(decode_->worker, shared_.now);
  if (counts_as_failure) {
    maybe_dead_ = involved_;
    std::erase(maybe_dead_, from);
  }
  Retry(failed.message(), counts_as_failure);
}

void Request::OnWorkerLost(WorkerKey worker, std::string_view reason) {
  if (!DropPlacement(worker)) return;
  // If its peer reported the failure first, the failure has been counted already.
  if (std::erase(maybe_dead_, worker) > 0) {
    Abandon();
    return Place();
  }
  Retry(reason);
}

void Request::Release(std::optional<Placement>& placement) {
  if (&placement == &prefill_) shared_.effects.ended_prefills.push_back(placement->id);
  shared_.registry.Release(*placement);
  placement.reset();
}

bool Request::DropPlacement(WorkerKey worker) {
  const bool prefill = IsOn(prefill_, worker);
  if (!prefill && !IsOn(decode_, worker)) return false;
  Release(prefill ? prefill_ : decode_);
  // Decode's first token proves that all of the KV has arrived.
  return !prefill || phase_ != Phase::kDecoding;
}

void Request::Abandon() {
  for (std::optional<Placement>* placement : {&prefill_, &decode_}) {
    if (!*placement) continue;
    shared_.effects.Send((*placement)->worker).mutable_cancel()->set_attempt(attempt_);
    Release(*placement);
  }
  shared_.attempts.erase(attempt_);
  involved_.clear();
  phase_ = Phase::kUnplaced;
}

void Request::Retry(std::string_view reason, bool counts_as_failure) {
  if (counts_as_failure && phase_ < Phase::kTransferring) ++failed_tries_;
  if (counts_as_failure && phase_ < Phase::kDecoding) ++tries_without_decode_;
  if (failed_tries_ == kMaxFailedTries || tries_without_decode_ == kMaxTriesWithoutDecode) {
    return Fail(Unavailable(
        "the request failed {} times in a row; the last time: {}",
        failed_tries_ == kMaxFailedTries ? failed_tries_ : tries_without_decode_, reason));
  }
  shared_.effects.log.push_back(
      fmt::format("request {} is placed again: {}", generation_.request_id(), reason));
  shared_.metrics.CountMigration();
  suspects_.insert(suspects_.end(), involved_.begin(), involved_.end());
  Abandon();
  Place();
}

void Request::Fail(const absl::Status& error) {
  if (!ended()) Emit({.error = error});
}

}  // namespace tandem::server
