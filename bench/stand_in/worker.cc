#include "base/cache_namespace.h"
#include "base/page_tags.h"
#include "bench/stand_in/peers.h"

namespace tandem::bench {
namespace {

constexpr std::chrono::milliseconds kHeartbeatPeriod{200};
// Stands for any number of positions, pages and sequences.
constexpr int kUnlimited = 1 << 20;

}  // namespace

Worker::Worker(const Poller& poller, const Address& join, cluster::Pool pool, int number,
               Script& script)
    : Connection(poller, join), script_(script) {
  cluster::WorkerMessage message;
  cluster::Hello& hello = *message.mutable_hello();
  hello.set_protocol_version(cluster::PROTOCOL_VERSION);
  hello.set_worker_id(fmt::format("stand-in-{}-{}", int{pool}, number));
  hello.set_pool(pool);
  hello.set_ranks(1);
  hello.set_vocab_size(script.tokenizer().Size());
  hello.set_max_positions(kUnlimited);
  hello.set_kv_pages_per_rank(kUnlimited);
  hello.set_max_batch(kUnlimited);
  hello.set_prefix_cache(true);
  Call("/tandem.cluster.WorkerService/Join");
  Send(message);
  Flush();
}

void Worker::Heartbeat(Clock::time_point now) {
  if (now < heartbeat_due_) return;
  heartbeat_due_ = now + kHeartbeatPeriod;
  cluster::WorkerMessage message;
  message.mutable_heartbeat()->set_running(static_cast<int>(answers_.size()));
  message.mutable_heartbeat()->mutable_work();
  Send(message);
  Flush();
}

void Worker::Step() {
  const Clock::time_point now = Clock::now();
  cluster::Tokens& tokens = *step_.mutable_tokens();
  tokens.Clear();
  for (auto& [attempt, answer] : answers_) {
    if (!answer.started) continue;
    cluster::Tokens::Output& output = *tokens.add_outputs();
    output.set_attempt(attempt);
    output.add_tokens(answer.rest.front());
    answer.rest = answer.rest.subspan(1);
    script_.sent_at(answer.seed).push_back(now);
  }
  if (tokens.outputs().empty()) return;
  Send(step_);
  std::erase_if(answers_, [&](const auto& entry) {
    if (entry.second.rest.empty()) SendDone(entry.first);
    return entry.second.rest.empty();
  });
  Flush();
}

void Worker::OnMessage(std::string_view bytes) {
  cluster::RouterMessage message;
  TANDEM_CHECK(message.ParseFromArray(bytes.data(), bytes.size()));
  // The vocabulary follows the welcome, and nothing is to be timed until it has come.
  if (message.has_vocabulary()) welcomed_ = true;
  if (message.has_reserve()) OnReserve(message.reserve());
  if (message.has_prefill()) OnPrefill(message.prefill());
  if (message.has_send_kv()) SendDone(message.send_kv().attempt());
  if (message.has_start()) answers_.at(message.start().attempt()).started = true;
  if (message.has_cancel()) answers_.erase(message.cancel().attempt());
}

void Worker::OnReserve(const cluster::Reserve& reserve) {
  const uint64_t seed = reserve.sequence().sampling().seed();
  answers_[reserve.attempt()] = {seed,
                                 script_.Passage(seed, reserve.sequence().max_tokens()).subspan(1)};
  cluster::WorkerMessage message;
  message.mutable_reserved()->set_attempt(reserve.attempt());
  message.mutable_reserved()->mutable_target()->set_ticket(reserve.attempt());
  Send(message);
}

void Worker::OnPrefill(const cluster::Prefill& prefill) {
  const cluster::Sequence& sequence = prefill.sequence();
  cluster::WorkerMessage message;
  message.mutable_computing()->set_attempt(prefill.attempt());
  Send(message);
  for (const PageTag tag : TagPages(std::span(sequence.tokens().data(), sequence.tokens_size()),
                                    CacheNamespace(sequence.cache_owner(), sequence.cache_salt()),
                                    sequence.choice_group())) {
    message.mutable_kv_events()->add_gained(static_cast<uint64_t>(tag));
  }
  if (message.has_kv_events()) Send(message);
  cluster::Tokens::Output& output = *message.mutable_tokens()->add_outputs();
  output.set_attempt(prefill.attempt());
  output.add_tokens(script_.Passage(sequence.sampling().seed(), 1).front());
  script_.sent_at(sequence.sampling().seed()) = {Clock::now()};
  Send(message);
  if (!prefill.sends_kv()) SendDone(prefill.attempt());
}

void Worker::SendDone(uint64_t attempt) {
  cluster::WorkerMessage message;
  message.mutable_done()->set_attempt(attempt);
  Send(message);
}

}  // namespace tandem::bench
