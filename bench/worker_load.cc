// Runs requests through workers' real step loops, services, caches and tickets, with an engine and
// a link that do nothing, on one thread. Prints the CPU seconds and the peak heap bytes as JSON.
//
//   worker_load DECODE_WORKERS CLIENTS PROMPT SHARED ANSWER WAVES
//
// In each wave all clients ask at once, and the decode workers have room for half of them. A wave's
// prompts begin with the same SHARED tokens.
#include <absl/container/flat_hash_map.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

#include <ctime>
#include <deque>
#include <set>

#include "bench/idle_parts.h"
#include "decode/service.h"
#include "prefill/service.h"
#include "worker/step_loop.h"

namespace tandem::bench {
namespace {

struct Workload {
  int decode_workers, clients, prompt, shared, answer, waves;
};

size_t HeapBytes() {
  const struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
}

class Worker {
 public:
  Worker(cluster::Pool pool, int batch, int tokens, const std::shared_ptr<IdleLink>& link)
      : options_{.max_batch = batch},
        engine_(batch * (PagesFor(tokens) + 2)),
        service_(MakeService(pool, link)),
        loop_(context_, *service_, nullptr) {
    events_.joined(outbox_);
  }

  void Post(cluster::RouterMessage message) { events_.received(outbox_, std::move(message)); }

  // Returns whether it took a step.
  bool RunOnce() {
    const bool stepped = loop_.RunOnce(/*wait=*/false).value().stepped;
    // With a message there, Take does not wait. Counts pile up until a heartbeat takes them.
    ++iterations_ % 64 == 0 ? outbox_->SendHeartbeat() : outbox_->Send({});
    outbox_->Take({}, sent_);
    return stepped;
  }

  // What the last RunOnce has sent. Each stream has its own list, as in a RouterClient.
  std::span<const cluster::WorkerMessage> sent() const { return sent_; }

  void SendKv() {
    for (const auto& peer : sender_->peers()) {
      while (peer->Work()) {
      }
    }
  }

 private:
  std::unique_ptr<worker::Service> MakeService(cluster::Pool pool,
                                               const std::shared_ptr<IdleLink>& link) {
    const KvMemory& memory = engine_.kv().memory();
    if (pool == cluster::POOL_DECODE) {
      return decode::MakeService(context_,
                                 transport::KvReceiver::Start(memory, {link}, {}).value());
    }
    sender_ = new transport::KvSender(memory, {link}, /*threaded=*/false);
    return prefill::MakeService(context_, std::unique_ptr<transport::KvSender>(sender_));
  }

  const worker::WorkerOptions options_;
  IdleEngine engine_;
  worker::Inbox inbox_;
  worker::Metrics metrics_{"any"};
  const worker::ServiceContext context_{options_, engine_, inbox_, metrics_};
  transport::KvSender* sender_ = nullptr;
  const std::unique_ptr<worker::Service> service_;
  worker::StepLoop loop_;
  const worker::RouterEvents events_ = loop_.Events();
  const std::shared_ptr<worker::Outbox> outbox_ = std::make_shared<worker::Outbox>();
  std::vector<cluster::WorkerMessage> sent_;
  int iterations_ = 0;
};

// Does the router's part of worker.proto.
class FakeRouter {
 public:
  explicit FakeRouter(const Workload& workload)
      : workload_(workload),
        prefill_(cluster::POOL_PREFILL, workload.clients / 2, workload.prompt, link_) {
    for (int i = 0; i < workload.decode_workers; ++i) {
      decode_.emplace_back(cluster::POOL_DECODE, workload.clients / 2 / workload.decode_workers,
                           workload.prompt + workload.answer, link_);
    }
  }

  // Calls `at_peak` when the first answer has ended.
  void RunWave(const std::function<void()>& at_peak) {
    tokens_ = ended_ = 0;
    for (int i = 0; i < workload_.clients; ++i) {
      cluster::RouterMessage message;
      message.mutable_prefill()->set_attempt(next_attempt_);
      message.mutable_prefill()->set_sends_kv(true);
      WriteSequence(next_attempt_++, *message.mutable_prefill()->mutable_sequence());
      prefill_.Post(std::move(message));
    }
    for (bool rising = true; ended_ < workload_.clients;) {
      for (const int index : std::exchange(awake_, {})) {
        if (decode_[index].RunOnce()) awake_.insert(index);
        for (const cluster::WorkerMessage& message : decode_[index].sent()) OnDecode(message);
      }
      prefill_.RunOnce();
      prefill_.SendKv();
      for (const cluster::WorkerMessage& message : prefill_.sent()) OnPrefill(message);
      if (ended_ > 0 && std::exchange(rising, false)) at_peak();
    }
    TANDEM_CHECK(tokens_ == workload_.clients * workload_.answer);
  }

 private:
  void WriteSequence(uint64_t attempt, cluster::Sequence& sequence) const {
    sequence.mutable_tokens()->Resize(workload_.shared, attempt / workload_.clients);
    sequence.mutable_tokens()->Resize(workload_.prompt, attempt);
    sequence.set_prompt_length(workload_.prompt);
    sequence.set_max_tokens(workload_.answer);
    sequence.mutable_sampling()->set_repetition_penalty(1);
  }

  // Also marks that worker as awake, since it is about to get a message.
  Worker& DecodeOf(uint64_t attempt) {
    return decode_[*awake_.insert(attempt % decode_.size()).first];
  }

  void OnDecode(const cluster::WorkerMessage& message) {
    TANDEM_CHECK(!message.has_failed());
    tokens_ += message.tokens().outputs_size();
    cluster::RouterMessage next;
    if (message.has_reserved()) {
      next.mutable_send_kv()->set_attempt(message.reserved().attempt());
      *next.mutable_send_kv()->mutable_target() = message.reserved().target();
      prefill_.Post(std::move(next));
      StartIfDue(message.reserved().attempt());
    } else if (message.has_done()) {
      ++ended_;
      next.mutable_cancel()->set_attempt(message.done().attempt());
      DecodeOf(message.done().attempt()).Post(std::move(next));
    }
  }

  void OnPrefill(const cluster::WorkerMessage& message) {
    TANDEM_CHECK(!message.has_failed());
    if (message.has_computing()) {
      const uint64_t attempt = message.computing().attempt();
      cluster::RouterMessage next;
      next.mutable_reserve()->set_attempt(attempt);
      WriteSequence(attempt, *next.mutable_reserve()->mutable_sequence());
      DecodeOf(attempt).Post(std::move(next));
    }
    for (const cluster::Tokens::Output& output : message.tokens().outputs()) {
      ++tokens_;
      starts_[output.attempt()].first_token = output.tokens(0);
      StartIfDue(output.attempt());
    }
  }

  // Is called once for Reserved and once for the first token, in either order.
  void StartIfDue(uint64_t attempt) {
    if (++starts_[attempt].calls < 2) return;
    cluster::RouterMessage next;
    next.mutable_start()->set_attempt(attempt);
    next.mutable_start()->set_first_token(starts_.extract(attempt).mapped().first_token);
    DecodeOf(attempt).Post(std::move(next));
  }

  struct PendingStart {
    int calls = 0;
    Token first_token = 0;
  };

  const Workload workload_;
  const std::shared_ptr<IdleLink> link_ = std::make_shared<IdleLink>();
  std::deque<Worker> decode_;
  Worker prefill_;
  std::set<int> awake_;
  absl::flat_hash_map<uint64_t, PendingStart> starts_;
  uint64_t next_attempt_ = 0;
  int tokens_ = 0;
  int ended_ = 0;
};

}  // namespace
}  // namespace tandem::bench

int main(int argc, char** argv) {
  TANDEM_CHECK(argc == 7);
  spdlog::set_level(spdlog::level::warn);
  const auto number = [&](int index) { return std::stoi(argv[index]); };
  const tandem::bench::Workload workload{number(1), number(2), number(3),
                                         number(4), number(5), number(6)};
  const size_t empty = tandem::bench::HeapBytes();
  tandem::bench::FakeRouter router(workload);
  // The first wave fills the caches and touches the memory.
  router.RunWave([] {});
  const std::clock_t start = std::clock();
  for (int i = 0; i < workload.waves; ++i) router.RunWave([] {});
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  router.RunWave([&] {
    fmt::print("{{\"cpu\": {}, \"memory\": {}}}\n", seconds, tandem::bench::HeapBytes() - empty);
  });
}
