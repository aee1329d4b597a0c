#include "tests/simulation/simulated_worker.h"

#include "decode/service.h"
#include "prefill/service.h"

namespace tandem::simulation {
namespace {

// Nothing reads them.
worker::Metrics& SharedMetrics() {
  static worker::Metrics metrics("any");
  return metrics;
}

}  // namespace

void SimulatedWorker::LoadModel(const ModelTraits& traits, worker::Metrics& metrics) {
  const worker::ServiceContext context{options_, model_.emplace(traits), tasks_, metrics};
  const KvMemory& memory = model_->kv().memory();
  if (pool_ == cluster::POOL_DECODE) {
    service_ =
        decode::MakeService(context, transport::KvReceiver::Start(memory, {network_}, {}).value());
  } else {
    auto sender = std::make_unique<transport::KvSender>(memory, transport::Links{network_},
                                                        /*threaded=*/false);
    sender_ = sender.get();
    service_ = prefill::MakeService(context, std::move(sender));
  }
  events_ = loop_.emplace(context, *service_, nullptr).Events();
  if (stream_ != nullptr) events_.joined(stream_);
}

void SimulatedWorker::Connect() {
  stream_ = std::make_shared<worker::Outbox>();
  if (loop_) events_.joined(stream_);
}

void SimulatedWorker::Disconnect() {
  if (loop_) events_.left(stream_);
  inbox.clear();
  outbox.clear();
}

void SimulatedWorker::Read() {
  if (!loop_ || inbox.empty()) return;
  events_.received(stream_, std::move(inbox.front()));
  inbox.pop_front();
}

bool SimulatedWorker::RunOnce() {
  if (!loop_) return false;
  const worker::StepLoop::Progress progress = loop_->RunOnce(/*wait=*/false).value();
  would_sleep_ = !progress.stepped;
  // The loop must neither sleep nor exit with a step in flight.
  TANDEM_CHECK(model_->counts().in_flight == 0 || (progress.stepped && !progress.drained));
  // With a message there, Take does not ask the clock.
  stream_->Send({});
  stream_->Take({}, taken_);
  taken_.pop_back();
  std::ranges::move(taken_, std::back_inserter(outbox));
  return progress.drained;
}

void SimulatedWorker::SendKv(std::mt19937& random) {
  if (!loop_) {
    // A drafter rules out overlapping steps, so it is drawn too.
    LoadModel(
        {.pages = kWorkerPages, .asynchronous = random() % 3 != 0, .drafter = random() % 2 == 0},
        SharedMetrics());
  }
  if (sender_ == nullptr || sender_->peers().empty()) return;
  model_->AwaitWrites();
  sender_->peers()[random() % sender_->peers().size()]->Work();
}

void SimulatedWorker::Drain() { inbox.emplace_back().mutable_drain(); }

}  // namespace tandem::simulation
