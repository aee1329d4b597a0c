#include "server/lifecycle/request.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tandem::server {
namespace {

bool IsOn(const std::optional<Seat>& seat, WorkerKey worker) {
  return seat && seat->worker == worker;
}

}  // namespace

Request::Request(RequestId id, Answer answer, Time arrival, Surroundings& surroundings)
    : id_(id), answer_(std::move(answer)), world_(surroundings), arrival_(arrival) {}

void Request::Place() {
  if (phase_ != Phase::kUnplaced) return;
  if (const absl::Status fit = answer_.FitTo(world_.registry.Context()); !fit.ok()) {
    return Fail(fit);
  }
  if (!AwaitPool(cluster::POOL_PREFILL) || !AwaitPool(cluster::POOL_DECODE)) return;
  stranded_since_.reset();
  attempt_ = ++world_.last_attempt;
  world_.attempts[attempt_] = this;
  if (answer_.remaining() == 1) return SendPrefill(nullptr);

  phase_ = Phase::kReserving;
  decode_ = world_.registry.Take({cluster::POOL_DECODE, answer_.length(), FinalLength()}, suspects_,
                                 world_.now);
  involved_.push_back(decode_->worker);
  cluster::Reserve& reserve = *world_.effects.Send(decode_->worker).mutable_reserve();
  reserve.set_attempt(attempt_);
  reserve.set_rank(decode_->rank);
  *reserve.mutable_sequence() = answer_.Continuation();
}

bool Request::AwaitPool(cluster::Pool pool) {
  if (world_.registry.CanServe(pool, FinalLength())) return true;
  if (!stranded_since_) stranded_since_ = world_.now;
  if (world_.now - *stranded_since_ >= world_.empty_pool_timeout) {
    Fail(Unavailable("the {} pool has had no worker{} for {:g} s", PoolName(pool),
                     world_.registry.CanServe(pool, 1) ? " with enough KV memory" : "",
                     InSeconds(world_.empty_pool_timeout)));
  }
  return false;
}

void Request::Reconsider() {
  if (phase_ == Phase::kReserving) Abandon();
}

void Request::OnReserved(WorkerKey from, const cluster::KvTarget& target) {
  if (phase_ != Phase::kReserving || !IsOn(decode_, from)) return;
  std::erase(maybe_dead_, from);
  if (world_.registry.CanServe(cluster::POOL_PREFILL, FinalLength())) return SendPrefill(&target);
  Abandon();
  Place();
}

void Request::SendPrefill(const cluster::KvTarget* target) {
  phase_ = Phase::kPrefilling;
  cluster::Sequence sequence = answer_.Continuation();
  prefill_ = world_.registry.Take(PrefillDemand(sequence, FinalLength()), suspects_, world_.now);
  involved_.push_back(prefill_->worker);
  cluster::Prefill& prefill = *world_.effects.Send(prefill_->worker).mutable_prefill();
  prefill.set_attempt(attempt_);
  prefill.set_rank(prefill_->rank);
  *prefill.mutable_sequence() = std::move(sequence);
  if (target != nullptr) *prefill.mutable_target() = *target;
}

void Request::OnOutput(WorkerKey from, const cluster::Tokens::Output& output) {
  const bool first = IsOn(prefill_, from);
  if (!first && !IsOn(decode_, from)) return;
  const bool in_turn = first ? phase_ == Phase::kPrefilling && output.tokens_size() == 1
                             : phase_ >= Phase::kTransferring;
  if (!in_turn || !answer_.IsWellFormed(output, world_.vocab_size)) {
    return Retry("a worker sent tokens that break the protocol");
  }
  phase_ = first ? Phase::kTransferring : Phase::kDecoding;
  maybe_dead_.clear();
  Deliver(output);
  if (!first || !decode_) return;
  cluster::Start& start = *world_.effects.Send(decode_->worker).mutable_start();
  start.set_attempt(attempt_);
  start.set_first_token(output.tokens(0));
  *start.mutable_drafts() = output.drafts();
}

void Request::Deliver(const cluster::Tokens::Output& output) {
  const int before = answer_.usage().completion_tokens;
  Update update = answer_.Append(output);
  const int tokens = answer_.usage().completion_tokens - before;
  if (first_token_) {
    world_.metrics.CountTokens(tokens, world_.now - last_token_);
  } else {
    first_token_ = world_.now;
    CountPrompt(answer_.usage());
    world_.metrics.CountFirstToken(tokens, world_.now - arrival_, output.computing_seconds());
  }
  last_token_ = world_.now;
  failed_tries_ = 0;
  if (phase_ == Phase::kDecoding) {
    tries_without_decode_ = 0;
    suspects_.clear();
    world_.registry.ClearMisses(decode_->worker);
  }
  if (update.last()) End(absl::OkStatus());
  world_.effects.updates.emplace_back(id_, std::move(update));
}

void Request::CountPrompt(const std::optional<Usage>& usage) {
  if (const auto prompt = answer_.tally().Settle(usage)) world_.metrics.CountPrompt(*prompt);
}

void Request::OnDone(WorkerKey from) {
  const bool expected = IsOn(prefill_, from) && phase_ >= Phase::kTransferring;
  if (DropHalf(from) && !expected) Retry("a worker ended before the answer did");
}

void Request::OnFailed(WorkerKey from, const cluster::Failed& failed) {
  if (!DropHalf(from)) return;
  if (failed.cause() == cluster::Failed::CAUSE_INVALID) {
    return Fail(InvalidArgument("{}", failed.message()));
  }
  if (failed.cause() == cluster::Failed::CAUSE_PREEMPTED) {
    world_.metrics.CountPreemption();
    Abandon();
    return Place();
  }
  // A draining worker turns away what was already on its way to it.
  const bool counts = !world_.registry.Find(from)->draining;
  if (counts && decode_) world_.registry.CountMiss(decode_->worker, world_.now);
  if (counts) {
    maybe_dead_ = involved_;
    std::erase(maybe_dead_, from);
  }
  Retry(failed.message(), counts);
}

void Request::OnWorkerLost(WorkerKey worker, std::string_view reason) {
  if (!DropHalf(worker)) return;
  // Its peer noticed first, and that has been counted.
  if (std::erase(maybe_dead_, worker) > 0) {
    Abandon();
    return Place();
  }
  Retry(reason);
}

bool Request::DropHalf(WorkerKey worker) {
  const bool prefill = IsOn(prefill_, worker);
  std::optional<Seat>& seat = prefill ? prefill_ : decode_;
  if (!seat || seat->worker != worker) return false;
  world_.registry.Release(*seat);
  seat.reset();
  // Decode's first token proves that all of the KV has arrived.
  return !prefill || phase_ != Phase::kDecoding;
}

void Request::Abandon() {
  for (std::optional<Seat>* half : {&prefill_, &decode_}) {
    if (const std::optional<Seat> seat = std::exchange(*half, std::nullopt)) {
      world_.effects.Send(seat->worker).mutable_cancel()->set_attempt(attempt_);
      world_.registry.Release(*seat);
    }
  }
  world_.attempts.erase(attempt_);
  involved_.clear();
  phase_ = Phase::kUnplaced;
}

void Request::Retry(std::string_view reason, bool counts) {
  if (counts && phase_ < Phase::kTransferring) ++failed_tries_;
  if (counts && phase_ < Phase::kDecoding) ++tries_without_decode_;
  if (failed_tries_ == kMaxFailedTries || tries_without_decode_ == kMaxTriesWithoutDecode) {
    return Fail(Unavailable(
        "the request failed {} times in a row; the last time: {}",
        failed_tries_ == kMaxFailedTries ? failed_tries_ : tries_without_decode_, reason));
  }
  world_.effects.log.push_back(
      fmt::format("request {} is placed again: {}", answer_.request_id(), reason));
  world_.metrics.CountMigration();
  suspects_.insert(suspects_.end(), involved_.begin(), involved_.end());
  Abandon();
  Place();
}

void Request::Fail(const absl::Status& error) {
  if (ended()) return;
  End(error);
  world_.effects.updates.emplace_back(id_, Update{.usage = answer_.usage(), .error = error});
}

void Request::End(const absl::Status& status) {
  Abandon();
  phase_ = Phase::kEnded;
  world_.metrics.CountRequest(status, world_.now - arrival_);
  if (!first_token_) {
    CountPrompt(std::nullopt);
  } else if (status.ok()) {
    const int later_tokens = std::max(answer_.usage().completion_tokens - 1, 1);
    world_.metrics.CountIfGood(*first_token_ - arrival_,
                               (world_.now - *first_token_) / later_tokens);
  }
}

}  // namespace tandem::server
