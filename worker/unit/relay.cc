#include "worker/unit/relay.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "proto/work.h"

namespace tandem::worker {

Relay::Relay(int ranks, std::string unit_id, std::function<void(const std::string&)> break_up)
    : unit_id_(std::move(unit_id)), break_up_(std::move(break_up)), ranks_(ranks) {}

absl::StatusOr<std::optional<cluster::Hello>> Relay::Join(const cluster::Hello& hello,
                                                          Sender sender) {
  const std::lock_guard lock(mutex_);
  const int rank = hello.rank();
  if (hello.worker_id() != unit_id_ || rank < 0 || rank >= std::ssize(ranks_) ||
      !ranks_[rank].hello.worker_id().empty()) {
    return FailedPrecondition("it is the leader of a unit, and no router");
  }
  ranks_[rank] = {hello, std::move(sender)};
  if (++joined_ < std::ssize(ranks_)) return std::optional<cluster::Hello>();

  cluster::Hello unit = ranks_[0].hello;
  // The ranks compared their files before they loaded them, and those may have changed since.
  for (const Rank& each : ranks_) {
    if (each.hello.weights_fingerprint() != unit.weights_fingerprint() ||
        each.hello.model().weights() != unit.model().weights()) {
      absl::Status error =
          FailedPrecondition("rank {} has loaded other weights than rank 0", each.hello.rank());
      break_up_(std::string(Message(error)));
      return error;
    }
  }
  unit.set_ranks(joined_);
  unit.clear_metrics();
  unit.clear_device_ids();
  double hour_price = 0;
  for (const Rank& each : ranks_) {
    hour_price += each.hello.device_hour_price();
    unit.mutable_metrics()->MergeFrom(each.hello.metrics());
    unit.mutable_device_ids()->MergeFrom(each.hello.device_ids());
    unit.set_kv_pages_per_rank(std::min(unit.kv_pages_per_rank(), each.hello.kv_pages_per_rank()));
  }
  unit.set_device_hour_price(hour_price / joined_);
  return std::optional(unit);
}

void Relay::Leave(int rank) {
  const std::lock_guard lock(mutex_);
  ranks_[rank].sender = nullptr;
  left_.notify_all();
  // Ranks that have been released leave on purpose. One that died then is found by its missing
  // heartbeats.
  if (!ranks_released_) break_up_(fmt::format("rank {} is gone", rank));
}

void Relay::AwaitRanksLeaving(std::chrono::seconds timeout) {
  std::unique_lock lock(mutex_);
  left_.wait_for(lock, timeout, [&] {
    return std::ranges::none_of(ranks_, [](const Rank& rank) { return rank.sender != nullptr; });
  });
}

RouterEvents Relay::Events() {
  const auto locked = [this](auto method) {
    return [this, method](auto&&... arguments) {
      const std::lock_guard lock(mutex_);
      return (this->*method)(std::forward<decltype(arguments)>(arguments)...);
    };
  };
  return {.joined = locked(&Relay::OnRouterJoined),
          .received = locked(&Relay::OnRouterMessage),
          .left = locked(&Relay::OnRouterLeft),
          .refused = [this](const auto& reason) { break_up_(std::string(Message(reason))); },
          .load = locked(&Relay::UnitLoad)};
}

void Relay::OnRouterJoined(const std::shared_ptr<Outbox>& router) {
  routers_.Add(router);
  kv_events_.Join(router);
  if (std::exchange(welcomed_, true)) return;
  cluster::RouterMessage welcome;
  welcome.mutable_welcome()->set_router_id(unit_id_);
  Broadcast(welcome);
}

void Relay::OnRouterLeft(const std::shared_ptr<Outbox>& router) {
  routers_.Remove(router);
  kv_events_.Leave(*router);
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    const auto& [number, placement] = *next++;
    if (placement.id.router != router) continue;
    cluster::RouterMessage cancel;
    cancel.mutable_cancel()->set_attempt(number);
    Send(placement.rank, cancel);
    EraseAttempt(number);
  }
  ReleaseRanksIfDue();
}

template <typename Request>
void Relay::Place(const std::shared_ptr<Outbox>& router, Request& request,
                  const cluster::RouterMessage& message) {
  const AttemptId id{router, request.attempt()};
  const int rank = request.rank();
  if (rank < 0 || rank >= std::ssize(ranks_)) {
    return id.SendFailed(cluster::Failed::CAUSE_INVALID,
                         fmt::format("this worker has no rank {}", rank));
  }
  // The rank may have left already.
  if (ranks_released_) return id.TurnAway();
  attempts_[++last_number_] = {id, rank};
  numbers_[{router.get(), id.number}] = last_number_;
  request.set_attempt(last_number_);
  request.set_rank(0);
  Send(rank, message);
}

template <typename Part>
void Relay::ForwardToRank(const Outbox& router, Part& part, const cluster::RouterMessage& message) {
  const auto found = numbers_.find({&router, part.attempt()});
  if (found == numbers_.end()) return;
  part.set_attempt(found->second);
  Send(attempts_.at(part.attempt()).rank, message);
  if (message.has_cancel()) EraseAttempt(part.attempt());
}

void Relay::OnRouterMessage(const std::shared_ptr<Outbox>& router, cluster::RouterMessage message) {
  if (message.has_reserve()) Place(router, *message.mutable_reserve(), message);
  if (message.has_prefill()) Place(router, *message.mutable_prefill(), message);
  if (message.has_send_kv()) ForwardToRank(*router, *message.mutable_send_kv(), message);
  if (message.has_start()) ForwardToRank(*router, *message.mutable_start(), message);
  if (message.has_cancel()) ForwardToRank(*router, *message.mutable_cancel(), message);
  if (message.has_drain()) Drain();
  if (message.has_vocabulary()) Broadcast(message);
  if (message.has_release()) {
    routers_.OnRelease(router);
    ReleaseRanksIfDue();
  }
}

template <typename Part>
void Relay::ForwardToRouter(Part& part, const cluster::WorkerMessage& message, bool ends) {
  const auto found = attempts_.find(part.attempt());
  if (found == attempts_.end()) return;
  part.set_attempt(found->second.id.number);
  found->second.id.router->Send(message);
  if (ends) EraseAttempt(found->first);
}

void Relay::ForwardTokens(const cluster::Tokens& tokens) {
  std::map<Outbox*, cluster::WorkerMessage> messages;
  for (const cluster::Tokens::Output& output : tokens.outputs()) {
    const auto found = attempts_.find(output.attempt());
    if (found == attempts_.end()) continue;
    const AttemptId& id = found->second.id;
    auto& copy = *messages[id.router.get()].mutable_tokens()->add_outputs() = output;
    copy.set_attempt(id.number);
  }
  for (auto& [router, message] : messages) router->Send(std::move(message));
}

void Relay::Receive(int rank, const cluster::WorkerMessage& message) {
  const std::lock_guard lock(mutex_);
  if (message.has_tokens()) return ForwardTokens(message.tokens());
  if (message.has_heartbeat()) return OnHeartbeat(ranks_[rank], message.heartbeat());
  if (message.has_draining()) return Drain();
  if (message.has_wake() && message.wake().round() > last_wake_round_) {
    last_wake_round_ = message.wake().round();
    cluster::RouterMessage wake;
    *wake.mutable_wake() = message.wake();
    return Broadcast(wake);
  }
  cluster::WorkerMessage copy = message;
  if (copy.has_kv_events()) {
    copy.mutable_kv_events()->set_rank(rank);
    kv_events_.Publish(copy.kv_events());
  }
  if (copy.has_reserved()) ForwardToRouter(*copy.mutable_reserved(), copy, /*ends=*/false);
  if (copy.has_computing()) ForwardToRouter(*copy.mutable_computing(), copy, /*ends=*/false);
  if (copy.has_done()) ForwardToRouter(*copy.mutable_done(), copy, /*ends=*/true);
  if (copy.has_failed()) ForwardToRouter(*copy.mutable_failed(), copy, /*ends=*/true);
}

void Relay::OnHeartbeat(Rank& rank, const cluster::Heartbeat& heartbeat) {
  const bool was_idle = rank.load.idle();
  rank.load = {heartbeat.kv_pages_used(),    heartbeat.running(), heartbeat.waiting(),
               heartbeat.expert_imbalance(), heartbeat.work(),    heartbeat.prompt_work_done(),
               heartbeat.prompt_work_left()};
  rank.pace = {heartbeat.stalled(), heartbeat.computing()};
  if (rank.pace.stalled) CheckProgress();
  if (routers_.all().empty()) return;
  // A rank does not know which router's requests these counts are of. Giving them all to one router
  // keeps the cluster's sums right.
  Outbox& oldest = *routers_.all().front();
  for (const cluster::Transfer& transfer : heartbeat.transfers()) oldest.CountTransfer(transfer);
  oldest.CountDrafts(static_cast<int>(heartbeat.mtp_draft_tokens()),
                     static_cast<int>(heartbeat.mtp_accepted_tokens()));
  if (was_idle || !rank.load.idle()) return;
  for (const auto& router : routers_.all()) router->SendHeartbeat();
}

void Relay::CheckProgress() {
  if (std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.pace.computing; })) return;
  std::vector<int> stalled;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank].pace.stalled) stalled.push_back(rank);
  }
  break_up_(
      fmt::format("its steps make no progress: these ranks are stuck or wait for one that is: {}",
                  fmt::join(stalled, ", ")));
}

void Relay::Drain() {
  if (!routers_.BeginDrain()) return;
  cluster::RouterMessage drain;
  drain.mutable_drain();
  Broadcast(drain);
  ReleaseRanksIfDue();
}

void Relay::ReleaseRanksIfDue() {
  if (!routers_.released() || std::exchange(ranks_released_, true)) return;
  cluster::RouterMessage release;
  release.mutable_release();
  Broadcast(release);
}

void Relay::EraseAttempt(uint64_t number) {
  const AttemptId id = attempts_.extract(number).mapped().id;
  numbers_.erase({id.router.get(), id.number});
}

void Relay::Send(int rank, const cluster::RouterMessage& message) {
  if (ranks_[rank].sender) ranks_[rank].sender(message);
}

void Relay::Broadcast(const cluster::RouterMessage& message) {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) Send(rank, message);
}

Load Relay::UnitLoad() const {
  Load unit;
  for (const Rank& rank : ranks_) {
    unit.kv_pages_used += rank.load.kv_pages_used;
    unit.running += rank.load.running;
    unit.waiting += rank.load.waiting;
    cluster::Add(unit.work, rank.load.work);
    unit.rank_kv_pages_used.push_back(rank.load.kv_pages_used);
    unit.rank_requests.push_back(rank.load.running + rank.load.waiting);
    unit.prompt_work_done += rank.load.prompt_work_done;
    unit.prompt_work_left += rank.load.prompt_work_left;
  }
  unit.expert_imbalance = ranks_[0].load.expert_imbalance;
  return unit;
}

}  // namespace tandem::worker
