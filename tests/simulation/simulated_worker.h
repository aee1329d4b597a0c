#pragma once

#include <deque>
#include <optional>

#include "tests/simulation/hash_model.h"
#include "tests/simulation/network.h"
#include "transport/kv/sender.h"
#include "worker/step_loop.h"

namespace tandem::simulation {

// Few enough that answers must wait for pages, and take them from each other.
inline constexpr int kWorkerPages = 7;

// A worker's real step loop, service, scheduler and KV sender or receiver, with no threads: each
// call does one small piece of their work.
class SimulatedWorker {
 public:
  // The worker does nothing until LoadModel or SendKv is called.
  SimulatedWorker(cluster::Pool pool, std::shared_ptr<Network> network)
      : pool_(pool), network_(std::move(network)) {}

  // Loads a model with these traits. `metrics` must outlive the worker.
  void LoadModel(const ModelTraits& traits, worker::Metrics& metrics);

  // A new stream to the router, or the end of it. What was on its way is lost.
  void Connect();
  void Disconnect();

  // Takes the oldest message of `inbox`, if there is one.
  void Read();
  // Runs one iteration of the step loop. Returns whether the worker has drained.
  bool RunOnce();
  // Does one piece of the sender's work. A worker that has no model yet first loads one, and draws
  // from `random` whether that is asynchronous and whether it has a drafter.
  void SendKv(std::mt19937& random);
  void Drain();

  cluster::Pool pool() const { return pool_; }
  worker::Load load() const { return loop_ ? loop_->load() : worker::Load(); }
  const HashModel& model() const { return *model_; }
  // Whether the real loop would sleep after the last RunOnce, until it is given a task.
  bool would_sleep() const { return would_sleep_; }

  // The messages that are on their way. Each direction keeps its order, as a gRPC stream does.
  std::deque<cluster::RouterMessage> inbox;
  std::deque<cluster::WorkerMessage> outbox;
  // It does nothing, though its stream is open.
  bool frozen = false;

 private:
  const cluster::Pool pool_;
  const std::shared_ptr<Network> network_;
  const worker::WorkerOptions options_{.max_batch = 4, .chunk_tokens = 48, .mtp = 2};
  std::optional<HashModel> model_;
  worker::Inbox tasks_;
  transport::KvSender* sender_ = nullptr;
  std::unique_ptr<worker::Service> service_;
  std::optional<worker::StepLoop> loop_;
  worker::RouterEvents events_;
  std::shared_ptr<worker::Outbox> stream_;
  std::vector<cluster::WorkerMessage> taken_;
  bool would_sleep_ = true;
};

}  // namespace tandem::simulation
