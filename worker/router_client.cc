#include "worker/router_client.h"

#include <grpcpp/grpcpp.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/awake_clock.h"
#include "base/pause.h"
#include "tandem/cluster/worker.grpc.pb.h"

namespace tandem::worker {
namespace {

constexpr std::chrono::milliseconds kMaxHeartbeatPeriod{200};
constexpr std::chrono::milliseconds kMinBackoff{50};
constexpr std::chrono::milliseconds kMaxBackoff{1000};
constexpr std::chrono::seconds kPauseAfterRefusal{3};
constexpr std::chrono::seconds kCloseTimeout{2};

}  // namespace

Timeouts::Duration HeartbeatPeriod(const Timeouts& timeouts) {
  return std::clamp(timeouts.worker_heartbeat / 5, Timeouts::Duration(1), kMaxHeartbeatPeriod);
}

// One Join call.
class RouterClient::Call {
 public:
  explicit Call(const std::shared_ptr<grpc::Channel>& channel)
      : stub_(cluster::WorkerService::NewStub(channel)) {}

  const std::shared_ptr<Outbox>& outbox() const { return outbox_; }

  // Returns whether the router has welcomed the worker.
  bool Handshake(const cluster::Hello& hello, cluster::RouterMessage& answer) {
    stream_ = stub_->Join(&context_);
    cluster::WorkerMessage message;
    *message.mutable_hello() = hello;
    stream_->Write(message);
    if (!Read(answer)) return false;
    if (!answer.has_welcome()) Cancel();
    return answer.has_welcome();
  }

  bool Read(cluster::RouterMessage& message) {
    const bool ok = stream_->Read(&message);
    heard_ = true;
    return ok;
  }

  // Ends the call once the router has been silent for `timeout`. This needs a thread of its own,
  // since a write to a frozen router may block.
  void WatchForSilence(Timeouts::Duration timeout, const std::stop_token& stop) {
    SilenceTimer timer(timeout);
    do {
      timer.Update(std::chrono::steady_clock::now(), heard_.exchange(false));
      if (!timer.expired()) continue;
      silence_ =
          Unavailable("it was silent for {:g} s", std::chrono::duration<double>(timeout).count());
      return Cancel();
    } while (Pause(timer.period(), stop));
  }

  // Writes the outbox and heartbeats, until the outbox is closed or the stream has ended.
  void WriteAll(const RouterEvents& events, TimeShares& shares,
                Timeouts::Duration heartbeat_period) {
    std::vector<cluster::WorkerMessage> messages;
    std::chrono::steady_clock::time_point heartbeat_due;
    for (bool more = true; more;) {
      if (const auto now = std::chrono::steady_clock::now(); now >= heartbeat_due) {
        outbox_->SendHeartbeat();
        heartbeat_due = now + heartbeat_period;
      }
      more = outbox_->Take(heartbeat_due, messages);
      for (cluster::WorkerMessage& message : messages) {
        if (message.has_heartbeat()) {
          AddLoad(events.load(), *message.mutable_heartbeat());
          if (events.pace) AddPace(events.pace(), *message.mutable_heartbeat());
          shares.Report(*outbox_, *message.mutable_heartbeat());
        }
        if (!stream_->Write(message)) return;
      }
    }
    stream_->WritesDone();
  }

  // From any thread.
  void Cancel() { context_.TryCancel(); }

  absl::Status Finish() {
    const grpc::Status status = stream_->Finish();
    RETURN_IF_ERROR(silence_);
    return status.ok() ? Unavailable("it ended the stream") : FromGrpc(status);
  }

 private:
  static void AddLoad(const Load& load, cluster::Heartbeat& heartbeat) {
    heartbeat.set_kv_pages_used(load.kv_pages_used);
    heartbeat.set_running(load.running);
    heartbeat.set_waiting(load.waiting);
    heartbeat.set_expert_imbalance(load.expert_imbalance);
    *heartbeat.mutable_work() = load.work;
    for (const int pages : load.rank_kv_pages_used) heartbeat.add_rank_kv_pages_used(pages);
    for (const int requests : load.rank_requests) heartbeat.add_rank_requests(requests);
    heartbeat.set_prompt_work_done(load.prompt_work_done);
    heartbeat.set_prompt_work_left(load.prompt_work_left);
  }

  static void AddPace(Pace pace, cluster::Heartbeat& heartbeat) {
    heartbeat.set_stalled(pace.stalled);
    heartbeat.set_computing(pace.computing);
  }

  std::atomic<bool> heard_ = false;
  // Set by WatchForSilence, and read after that has returned.
  absl::Status silence_;
  const std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
  const std::unique_ptr<cluster::WorkerService::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<cluster::WorkerMessage, cluster::RouterMessage>> stream_;
};

RouterClient::RouterClient(Address address, Dialer dialer, const cluster::Hello& hello,
                           const RouterEvents& events, TimeShares& shares, const Timeouts& timeouts)
    : address_(std::move(address)),
      dialer_(std::move(dialer)),
      hello_(hello),
      events_(events),
      shares_(shares),
      timeouts_(timeouts),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

RouterClient::~RouterClient() {
  thread_.request_stop();
  std::unique_lock lock(mutex_);
  if (joined_) {
    call_->outbox()->SendHeartbeat();
    call_->outbox()->Close();
    changed_.wait_for(lock, kCloseTimeout, [&] { return call_ == nullptr; });
  }
  if (call_ != nullptr) call_->Cancel();
}

bool RouterClient::joined() {
  const std::lock_guard lock(mutex_);
  return joined_;
}

void RouterClient::Run(const std::stop_token& stop) {
  auto backoff = kMinBackoff;
  std::string last_cause;
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const auto call = call_ = std::make_shared<Call>(dialer_.Open(address_));
    lock.unlock();
    const absl::Status end = RunStream(*call);
    lock.lock();
    call_.reset();
    const bool was_joined = std::exchange(joined_, false);
    changed_.notify_all();
    if (stop.stop_requested()) return;
    if (absl::IsFailedPrecondition(end) || absl::IsUnauthenticated(end)) {
      lock.unlock();
      events_.refused(
          Annotate(end, fmt::format("the router at {} refused this worker", address_.ToString())));
      lock.lock();
      // The router may be restarted with the worker's model or token.
      changed_.wait_for(lock, stop, kPauseAfterRefusal, [] { return false; });
      continue;
    }
    if (was_joined) backoff = kMinBackoff;
    // Log one line for each outage, and one more if its cause turns out to be TLS.
    const std::string cause = dialer_.Explain(end);
    const bool new_cause = cause != Message(end) && std::exchange(last_cause, cause) != cause;
    const bool log = (backoff == kMinBackoff || new_cause) && !dialer_.for_leader();
    if (log && absl::IsAlreadyExists(end)) {
      spdlog::info("the router at {} already has this worker", address_.ToString());
    } else if (log) {
      spdlog::warn("{} the router at {}, and will keep dialling: {}",
                   was_joined ? "lost" : "cannot join", address_.ToString(), cause);
    }
    changed_.wait_for(lock, stop, backoff, [] { return false; });
    backoff = std::min(2 * backoff, kMaxBackoff);
  }
}

absl::Status RouterClient::RunStream(Call& call) {
  cluster::RouterMessage message;
  if (!call.Handshake(hello_, message)) return call.Finish();
  {
    const std::lock_guard lock(mutex_);
    joined_ = true;
  }
  if (!dialer_.for_leader()) spdlog::info("joined the router at {}", address_.ToString());
  events_.joined(call.outbox());
  std::thread writer([&] { call.WriteAll(events_, shares_, HeartbeatPeriod(timeouts_)); });
  {
    // A unit's membership watches the leader.
    const std::jthread watch([&](const std::stop_token& stop) {
      if (!dialer_.for_leader()) call.WatchForSilence(timeouts_.router_heartbeat, stop);
    });
    while (call.Read(message)) {
      if (!message.has_heartbeat()) events_.received(call.outbox(), std::move(message));
    }
  }
  events_.left(call.outbox());
  call.outbox()->Close();
  writer.join();
  shares_.Leave(*call.outbox());
  return call.Finish();
}

}  // namespace tandem::worker
