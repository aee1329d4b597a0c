#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "worker/joined_routers.h"
#include "worker/kv_event_publisher.h"
#include "worker/router_client.h"

namespace tandem::worker {

// A proxy that makes a unit look like one worker to the routers, and the routers look like one
// router to the unit's ranks. Thread-safe, and only AwaitRanksLeaving blocks.
class Relay {
 public:
  using Sender = std::function<void(cluster::RouterMessage)>;

  // `break_up` gets the cause when the unit cannot go on.
  Relay(int ranks, std::string unit_id, std::function<void(const std::string&)> break_up);

  // The ranks' side. Join returns the whole unit's Hello once all ranks have joined.
  absl::StatusOr<std::optional<cluster::Hello>> Join(const cluster::Hello& hello, Sender sender);
  void Receive(int rank, const cluster::WorkerMessage& message);
  void Leave(int rank);
  // Waits until all ranks have left, which a drained rank does once it has sent its last message.
  void AwaitRanksLeaving(std::chrono::seconds timeout);

  // The routers' side.
  RouterEvents Events();

 private:
  struct Rank {
    cluster::Hello hello;
    // It is empty before the rank has joined and after it has left.
    Sender sender;
    Load load;
    Pace pace;
  };
  // Where an attempt runs. It gets a new number within the unit, since different routers' numbers
  // collide.
  struct Placement {
    AttemptId id;
    int rank;
  };

  void OnRouterJoined(const std::shared_ptr<Outbox>& router);
  void OnRouterMessage(const std::shared_ptr<Outbox>& router, cluster::RouterMessage message);
  void OnRouterLeft(const std::shared_ptr<Outbox>& router);
  // `request` is the Reserve or the Prefill within `message`.
  template <typename Request>
  void Place(const std::shared_ptr<Outbox>& router, Request& request,
             const cluster::RouterMessage& message);
  // In these two, `part` is the part of `message` that names an attempt. The message is dropped if
  // that attempt is over.
  template <typename Part>
  void ForwardToRank(const Outbox& router, Part& part, const cluster::RouterMessage& message);
  template <typename Part>
  void ForwardToRouter(Part& part, const cluster::WorkerMessage& message, bool ends);
  void ForwardTokens(const cluster::Tokens& tokens);
  void OnHeartbeat(Rank& rank, const cluster::Heartbeat& heartbeat);
  void CheckProgress();
  void Drain();
  // Passes the release on to the ranks, once all routers have given it.
  void ReleaseRanksIfDue();
  void EraseAttempt(uint64_t number);
  void Send(int rank, const cluster::RouterMessage& message);
  void Broadcast(const cluster::RouterMessage& message);
  Load UnitLoad() const;

  const std::string unit_id_;
  const std::function<void(const std::string&)> break_up_;

  std::mutex mutex_;
  std::condition_variable left_;
  std::vector<Rank> ranks_;
  int joined_ = 0;
  bool welcomed_ = false;
  bool ranks_released_ = false;
  uint64_t last_wake_round_ = 0;
  JoinedRouters routers_;
  KvEventPublisher kv_events_;
  // By their numbers within the unit.
  std::map<uint64_t, Placement> attempts_;
  // From a router and its number for an attempt, to the number within the unit.
  std::map<std::pair<const Outbox*, uint64_t>, uint64_t> numbers_;
  uint64_t last_number_ = 0;
};

}  // namespace tandem::worker
