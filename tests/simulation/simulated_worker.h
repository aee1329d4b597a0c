#pragma once

#include <deque>
#include <optional>

#include "tests/simulation/hash_model.h"
#include "tests/simulation/network.h"
#include "transport/kv/sender.h"
#include "worker/step_loop.h"

namespace tandem::simulation {

// The messages that are on their way between a worker and a router. Each direction keeps its
// order, as a gRPC stream does.
struct MessageStream {
  std::deque<cluster::RouterMessage> to_worker;
  std::deque<cluster::WorkerMessage> to_router;
  const std::shared_ptr<worker::Outbox> outbox = std::make_shared<worker::Outbox>();
};

// A worker's real step loop, service, scheduler and KV sender or receiver, with no threads: each
// call does one small piece of their work.
class SimulatedWorker {
 public:
  // `metrics` must outlive the worker.
  SimulatedWorker(cluster::Pool pool, const std::shared_ptr<Network>& network,
                  const ModelTraits& traits, worker::Metrics& metrics);

  // A new stream to a router, or the end of one.
  std::shared_ptr<MessageStream> Connect();
  void Disconnect(const std::shared_ptr<MessageStream>& stream);

  // Takes the stream's oldest message, if there is one.
  void Read(MessageStream& stream) const;
  // Runs one iteration of the step loop. Returns whether the worker has drained.
  bool RunOnce();
  // Does one piece of the sender's work.
  void SendKv(std::mt19937& random);
  // Does what SIGTERM does.
  void Drain() const;

  worker::Load load() const { return loop_->load(); }
  const HashModel& model() const { return model_; }
  HashModel& model() { return model_; }
  // Whether the real loop would sleep after the last RunOnce, until it is given a task.
  bool would_sleep() const { return would_sleep_; }

 private:
  const worker::WorkerOptions options_{.max_batch = 4, .chunk_tokens = 48, .mtp = 2};
  HashModel model_;
  worker::Inbox tasks_;
  transport::KvSender* sender_ = nullptr;
  std::unique_ptr<worker::Service> service_;
  std::optional<worker::StepLoop> loop_;
  worker::RouterEvents events_;
  std::vector<std::shared_ptr<MessageStream>> streams_;
  std::vector<cluster::WorkerMessage> taken_;
  bool would_sleep_ = true;
};

}  // namespace tandem::simulation
