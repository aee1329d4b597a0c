#include "tests/simulation/simulated_worker.h"

#include "decode/service.h"
#include "prefill/service.h"

namespace tandem::simulation {

SimulatedWorker::SimulatedWorker(cluster::Pool pool, const std::shared_ptr<Network>& network,
                                 const ModelTraits& traits, worker::Metrics& metrics)
    : model_(traits) {
  const worker::ServiceContext context{options_, model_, tasks_, metrics};
  const KvMemory& memory = model_.kv().memory();
  if (pool == cluster::POOL_DECODE) {
    service_ =
        decode::MakeService(context, transport::KvReceiver::Start(memory, {network}, {}).value());
  } else {
    auto sender = std::make_unique<transport::KvSender>(memory, transport::Links{network},
                                                        /*threaded=*/false);
    sender_ = sender.get();
    service_ = prefill::MakeService(context, std::move(sender));
  }
  events_ = loop_.emplace(context, *service_, nullptr).Events();
}

std::shared_ptr<MessageStream> SimulatedWorker::Connect() {
  events_.joined(streams_.emplace_back(std::make_shared<MessageStream>())->outbox);
  return streams_.back();
}

void SimulatedWorker::Disconnect(const std::shared_ptr<MessageStream>& stream) {
  events_.left(stream->outbox);
  std::erase(streams_, stream);
}

void SimulatedWorker::Read(MessageStream& stream) const {
  if (stream.to_worker.empty()) return;
  events_.received(stream.outbox, std::move(stream.to_worker.front()));
  stream.to_worker.pop_front();
}

bool SimulatedWorker::RunOnce() {
  const worker::StepLoop::Progress progress = loop_->RunOnce(/*wait=*/false).value();
  would_sleep_ = !progress.stepped;
  // The loop must neither sleep nor exit with a step in flight.
  TANDEM_CHECK(model_.counts().in_flight == 0 || (progress.stepped && !progress.drained));
  for (const std::shared_ptr<MessageStream>& stream : streams_) {
    // With a message there, Take does not ask the clock.
    stream->outbox->Send({});
    stream->outbox->Take({}, taken_);
    taken_.pop_back();
    std::ranges::move(taken_, std::back_inserter(stream->to_router));
  }
  return progress.drained;
}

void SimulatedWorker::SendKv(std::mt19937& random) {
  if (sender_ == nullptr || sender_->peers().empty()) return;
  model_.AwaitWrites();
  sender_->peers()[random() % sender_->peers().size()]->Work();
}

void SimulatedWorker::Drain() const {
  cluster::RouterMessage message;
  message.mutable_drain();
  events_.received(nullptr, std::move(message));
}

}  // namespace tandem::simulation
