#include "server/lifecycle/request.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tandem::server {
namespace {

// An answer without max_tokens may begin on a worker that cannot hold the whole context. It prefers
// one on which its sequence can double and grow by this many tokens, or by a quarter of a short
// context, so that it seldom has to move.
constexpr int kOpenEndedRoom = 1024;
// How often a request that queues on a decode worker looks for room on a smaller one.
constexpr std::chrono::milliseconds kRequeuePeriod{500};

bool IsOn(const std::optional<Placement>& placement, WorkerKey worker) {
  return placement && placement->worker == worker;
}

}  // namespace

Request::Request(RequestId id, AdmissionId call, Generation generation, SharedState& shared)
    : id_(id), call_(call), generation_(std::move(generation)), shared_(shared) {}

void Request::Place() {
  if (reserving() && !decode_) return Reserve(suspects_);
  if (phase_ != Phase::kUnplaced || shared_.now < tries_.not_before()) return;
  if (const absl::Status obstacle = CheckPools(); !obstacle.ok()) {
    if (!pool_empty_since_) pool_empty_since_ = shared_.now;
    if (shared_.now - *pool_empty_since_ >= shared_.timeouts.empty_pool) Fail(obstacle);
    return;
  }
  fitted_ = true;
  pool_empty_since_.reset();
  BeginAttempt();
}

void Request::BeginAttempt() {
  phase_ = Phase::kMatchingPrefix;
  attempt_ = ++shared_.last_attempt;
  shared_.attempts[attempt_] = this;
  attempt_end_ = generation_.final_length();
  lacks_pages_ = generation_.remaining() > 1;
  PrefixLookup& lookup = shared_.effects.lookups.emplace_back();
  lookup.needed_context = LeastContext(cluster::POOL_PREFILL);
  lookup.message.set_attempt(attempt_);
  lookup.message.set_sends_kv(lacks_pages_);
  *lookup.message.mutable_sequence() = generation_.Continuation(attempt_end_);
}

void Request::Reserve(std::span<const WorkerKey> avoided) {
  WorkerRegistry& registry = shared_.registry;
  if (registry.LargestContext(cluster::POOL_DECODE, call_) < LeastContext(cluster::POOL_DECODE)) {
    // It waits for a worker in the router, where it holds none of prefill's pages.
    Abandon();
    return Place();
  }
  decode_attempt_ = decode_attempt_ == 0 ? attempt_ : ++shared_.last_attempt;
  shared_.attempts[decode_attempt_] = this;
  queued_since_ = shared_.now;
  decode_ = registry.Place(DecodeDemand(), /*match=*/{}, avoided, shared_.now, call_);
  Involve(decode_->worker);
  attempt_end_ = std::min(generation_.final_length(), registry.Find(decode_->worker)->context());
  cluster::Reserve& reserve = *shared_.effects.Send(decode_->worker).mutable_reserve();
  reserve.set_attempt(decode_attempt_);
  reserve.set_rank(decode_->rank);
  *reserve.mutable_sequence() = generation_.Continuation(attempt_end_);
}

void Request::CancelReservation() {
  shared_.effects.Send(decode_->worker).mutable_cancel()->set_attempt(decode_attempt_);
  Release(decode_);
  if (decode_attempt_ != attempt_) shared_.attempts.erase(decode_attempt_);
  involved_.pop_back();
  incarnations_.pop_back();
}

absl::Status Request::CheckPools() {
  const WorkerRegistry& registry = shared_.registry;
  // If it is too long for the first workers that come, it waits for larger ones.
  if (!fitted_ && registry.KnowsContext()) {
    RETURN_IF_ERROR(generation_.FitTo(registry.Context()));
    fitted_ = true;
  }
  for (const cluster::Pool pool : kPools) {
    const int largest = registry.LargestContext(pool, call_);
    if (largest >= LeastContext(pool)) continue;
    return Unavailable("the {} pool has had no worker{} for {:g} s", PoolName(pool),
                       largest > 0 ? " with enough KV memory" : "",
                       InSeconds(shared_.timeouts.empty_pool));
  }
  return absl::OkStatus();
}

int Request::LeastContext(cluster::Pool pool) const {
  const int final_length = generation_.final_length();
  // Prefill holds only the sequence so far, and the positions that drafting writes.
  if (pool == cluster::POOL_PREFILL) {
    return std::min(final_length, generation_.length() + kPageTokens);
  }
  // One token comes from prefill, and an attempt in decode is worth nothing without a second.
  return generation_.open_ended() ? std::min(final_length, generation_.length() + 2) : final_length;
}

Demand Request::DecodeDemand() const {
  const int length = generation_.length();
  int needed = generation_.final_length();
  if (generation_.open_ended()) {
    const int room = std::max(length, std::min(kOpenEndedRoom, needed / 4));
    needed = std::min(
        {needed, length + room, shared_.registry.LargestContext(cluster::POOL_DECODE, call_)});
  }
  return {cluster::POOL_DECODE, length, needed};
}

void Request::Involve(WorkerKey worker) {
  involved_.push_back(worker);
  incarnations_.push_back(shared_.registry.Find(worker)->incarnation);
}

// A decode worker admits in order, so a small request may be queued behind one that only this
// worker can hold.
void Request::Tick() {
  if (!reserving()) return Place();
  if (shared_.now - queued_since_ < kRequeuePeriod) return;
  queued_since_ = shared_.now;
  const WorkerKey current = decode_->worker;
  if (!shared_.registry.HasRoomOnSmallerWorker(DecodeDemand(), current, suspects_, shared_.now)) {
    return;
  }
  std::vector<WorkerKey> avoided = suspects_;
  avoided.push_back(current);
  CancelReservation();
  Reserve(avoided);
}

void Request::ExtendToContext() {
  if (shared_.registry.KnowsContext()) generation_.Extend(shared_.registry.Context());
}

bool Request::MayNeed(WorkerKey key, const Worker& worker, int others) const {
  if (IsOn(prefill_, key) || IsOn(decode_, key)) return true;
  // Even a request that is decoding needs both pools again if it is preempted.
  return worker.Takes(call_) && others < std::min(worker.context(), generation_.final_length());
}

void Request::LeaveQueue(cluster::Pool pool) {
  if (pool == cluster::POOL_PREFILL && phase_ == Phase::kQueuedInPrefill) Abandon();
  if (pool == cluster::POOL_DECODE && reserving()) CancelReservation();
}

bool Request::IsCurrent(WorkerKey worker, uint64_t attempt) const {
  return (IsOn(prefill_, worker) && attempt == attempt_) ||
         (IsOn(decode_, worker) && attempt == decode_attempt_);
}

void Request::OnComputing(WorkerKey from) {
  if (phase_ != Phase::kQueuedInPrefill || !IsOn(prefill_, from)) return;
  phase_ = Phase::kComputingPrompt;
  if (lacks_pages_) Reserve(suspects_);
}

void Request::OnReserved(WorkerKey from, const cluster::KvTarget& target) {
  if (!reserving() || !IsOn(decode_, from)) return;
  lacks_pages_ = false;
  cluster::SendKv& send = *shared_.effects.Send(prefill_->worker).mutable_send_kv();
  send.set_attempt(attempt_);
  *send.mutable_target() = target;
  if (const auto first_token = std::exchange(first_token_, nullptr)) StartDecoding(*first_token);
}

std::optional<Placement> Request::PlacePrefill(cluster::Prefill message, const Demand& demand,
                                               const PrefixMatch& match) {
  TANDEM_CHECK(phase_ == Phase::kMatchingPrefix);
  if (shared_.registry.LargestContext(cluster::POOL_PREFILL, call_) < demand.needed_context) {
    Abandon();
    Place();
    return std::nullopt;
  }
  phase_ = Phase::kQueuedInPrefill;
  prefill_ = shared_.registry.Place(demand, match, suspects_, shared_.now, call_);
  Involve(prefill_->worker);
  message.set_rank(prefill_->rank);
  *shared_.effects.Send(prefill_->worker).mutable_prefill() = std::move(message);
  return prefill_;
}

void Request::OnOutput(WorkerKey from, const cluster::Tokens::Output& output) {
  const bool from_prefill = IsOn(prefill_, from);
  const bool expected = from_prefill
                            ? phase_ == Phase::kComputingPrompt && output.tokens_size() == 1
                            : phase_ >= Phase::kTransferring;
  if (!expected || !generation_.IsWellFormed(output, shared_.vocab_size)) {
    return Retry("a worker sent tokens that break the protocol");
  }
  if (!from_prefill) {
    phase_ = Phase::kDecoding;
    Deliver(output);
  } else if (lacks_pages_) {
    phase_ = Phase::kHoldingFirstToken;
    first_token_ = std::make_unique<cluster::Tokens::Output>(output);
  } else {
    StartDecoding(output);
  }
}

void Request::StartDecoding(const cluster::Tokens::Output& first_token) {
  phase_ = Phase::kTransferring;
  Deliver(first_token);
  if (!decode_) return;
  cluster::Start& start = *shared_.effects.Send(decode_->worker).mutable_start();
  start.set_attempt(decode_attempt_);
  start.set_first_token(first_token.tokens(0));
  *start.mutable_drafts() = first_token.drafts();
}

void Request::Deliver(const cluster::Tokens::Output& output) {
  if (phase_ == Phase::kDecoding) {
    tries_.OnDecodeToken();
    suspects_.clear();
    shared_.registry.RecordSuccess(decode_->worker);
  } else {
    tries_.OnPrefillToken();
  }
  Emit(generation_.Append(output));
  if (ended() || generation_.length() < attempt_end_) return;
  // The answer has outgrown its worker.
  Abandon();
  Place();
}

void Request::Emit(TokenOutput&& output) {
  if (output.last()) {
    Abandon();
    phase_ = Phase::kEnded;
  }
  output.index = outputs_++;
  output.time = shared_.real_time;
  shared_.effects.outputs.emplace_back(id_, std::move(output));
}

void Request::OnDone(WorkerKey from) {
  const bool expected = IsOn(prefill_, from) && phase_ >= Phase::kTransferring;
  if (DropPlacement(from) && !expected) Retry("a worker ended before the answer did");
}

void Request::OnFailed(WorkerKey from, const cluster::Failed& failed) {
  using Reporter = TryCounter::Reporter;
  const Reporter reporter = IsOn(prefill_, from) ? Reporter::kPrefill : Reporter::kDecode;
  if (!DropPlacement(from)) return;
  if (failed.cause() == cluster::Failed::CAUSE_INVALID) {
    return Fail(InvalidArgument("{}", failed.message()));
  }
  if (failed.cause() == cluster::Failed::CAUSE_PREEMPTED) {
    shared_.metrics.CountPreemption();
    Abandon();
    return Place();
  }
  if (decode_ && !lacks_pages_) shared_.registry.RecordFailure(decode_->worker, shared_.now);
  Retry(failed.message(), reporter);
}

void Request::OnWorkerExiting(WorkerKey worker) {
  if (!DropPlacement(worker)) return;
  Abandon();
  Place();
}

void Request::OnWorkerLost(WorkerKey worker, TryCounter::LostWorker lost, std::string_view reason) {
  if (DropPlacement(worker)) Retry(reason, TryCounter::Reporter::kNone, lost);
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
    const uint64_t number = placement == &prefill_ ? attempt_ : decode_attempt_;
    shared_.effects.Send((*placement)->worker).mutable_cancel()->set_attempt(number);
    Release(*placement);
  }
  shared_.attempts.erase(attempt_);
  shared_.attempts.erase(std::exchange(decode_attempt_, 0));
  first_token_.reset();
  involved_.clear();
  incarnations_.clear();
  phase_ = Phase::kUnplaced;
}

void Request::Retry(std::string_view reason, TryCounter::Reporter reporter,
                    std::optional<TryCounter::LostWorker> lost) {
  using Stage = TryCounter::Stage;
  Stage stage = phase_ == Phase::kDecoding ? Stage::kDecodeTokens : Stage::kNoToken;
  if (phase_ == Phase::kTransferring) stage = Stage::kPrefillToken;
  if (tries_.Count({stage, incarnations_, lost, reporter}, shared_.now, shared_.resumed)) {
    if (const std::optional<int> tries = tries_.exhausted()) {
      return Fail(
          Unavailable("the request failed {} times in a row; the last time: {}", *tries, reason));
    }
    shared_.effects.log.push_back(
        fmt::format("request {} is placed again: {}", generation_.request_id(), reason));
    shared_.metrics.CountMigration();
  }
  suspects_.insert(suspects_.end(), involved_.begin(), involved_.end());
  Abandon();
  Place();
}

void Request::Fail(const absl::Status& error) {
  if (!ended()) Emit({.error = error});
}

}  // namespace tandem::server
