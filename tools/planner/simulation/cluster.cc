#include "tools/planner/simulation/cluster.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <deque>
#include <limits>
#include <utility>

#include "server/lifecycle/dispatcher.h"
#include "tools/planner/simulation/decode_unit.h"
#include "tools/planner/simulation/prefill_unit.h"

namespace tandem::planner {
namespace {

constexpr double kHeartbeatSeconds = 0.25;
// The router's clock counts nanoseconds, so idle times are cut to this, lest it overflow.
constexpr double kMaxRouterGapSeconds = 3600;

cluster::Hello SimulatedHello(const PoolLayout& layout, int number, int context) {
  cluster::Hello hello;
  hello.set_protocol_version(cluster::PROTOCOL_VERSION);
  hello.set_worker_id(std::to_string(number));
  hello.set_pool(layout.unit.prefill ? cluster::POOL_PREFILL : cluster::POOL_DECODE);
  hello.set_ranks(layout.unit.dp_size());
  hello.set_vocab_size(1);
  hello.set_max_positions(context);
  hello.set_kv_pages_per_rank(layout.kv_pages);
  hello.set_max_batch(layout.batch);
  hello.set_prefix_cache(layout.unit.prefill);
  return hello;
}

cluster::Sequence PromptOf(const TimedRequest& request, size_t index) {
  cluster::Sequence sequence;
  sequence.set_request_id(std::to_string(index));
  sequence.set_cache_salt(request.blocks.empty() ? fmt::format("request {}", index)
                                                 : fmt::format("copy {}", request.copy));
  sequence.mutable_tokens()->Reserve(request.input + request.output);
  for (size_t block = 0; sequence.tokens_size() < request.input; ++block) {
    sequence.mutable_tokens()->Resize(
        std::min(request.input, sequence.tokens_size() + tools::kTraceBlockTokens),
        request.blocks.empty() ? 0 : request.blocks[block]);
  }
  return sequence;
}

// The router, and the streams between it and the workers. It does for the Dispatcher what
// server::Cluster does. Prefill units have the keys from 1 on, and decode units those after them.
class SimulatedCluster {
 public:
  SimulatedCluster(const Deployment& deployment, const Load& load, Pacing pacing)
      : deployment_(deployment), load_(load), pacing_(pacing) {}

  absl::StatusOr<ClusterRun> Run() {
    RETURN_IF_ERROR(JoinWorkers());
    if (pacing_.clients == 0) events_.At(load_.front().time, [this] { SubmitDue(); });
    while (more() && std::ssize(run_.outcomes) < pacing_.clients) Submit();
    do {
      if (events_.now() >= next_heartbeat_) SendHeartbeats();
      RETURN_IF_ERROR(CarryOutEffects());
    } while (events_.RunNext());
    if (ended_ < load_.size()) {
      return Internal("the simulation stalled with {} requests open", load_.size() - ended_);
    }
    if (run_.prefill.steps == 0) run_.prefill = SumOf(prefill_);
    if (run_.decode.steps == 0) run_.decode = SumOf(decode_);
    run_.prefill_seconds = SumOf(prefill_).sums.step.total;
    return std::move(run_);
  }

 private:
  struct Stream {
    void Send(const cluster::WorkerMessage& message) const {
      router.dispatcher_.Receive(key, message, router.RouterTime());
    }
    void SendTokens(uint64_t attempt, int tokens, int cached_tokens) const {
      cluster::WorkerMessage message;
      cluster::Tokens::Output& output = *message.mutable_tokens()->add_outputs();
      output.set_attempt(attempt);
      output.mutable_tokens()->Resize(tokens, 0);
      output.set_cached_tokens(cached_tokens);
      Send(message);
    }

    SimulatedCluster& router;
    server::WorkerKey key;
  };

  struct PrefillWorker final : PrefillListener {
    PrefillWorker(Stream to, const Conditions& conditions)
        : stream(to), unit(to.router.deployment_.prefill, conditions, to.router.events_, *this) {}

    void OnComputing(uint64_t attempt) override {
      cluster::WorkerMessage message;
      message.mutable_computing()->set_attempt(attempt);
      stream.Send(message);
    }
    void OnCacheChanged(int rank, std::span<const uint64_t> gained,
                        std::span<const uint64_t> lost) override {
      cluster::KvEvents events;
      events.set_rank(rank);
      events.mutable_gained()->Add(gained.begin(), gained.end());
      events.mutable_lost()->Add(lost.begin(), lost.end());
      stream.router.index_.ApplyEvents(stream.key, events);
    }
    void OnFirstToken(uint64_t attempt, int cached_tokens) override {
      stream.SendTokens(attempt, 1, cached_tokens);
    }
    void OnPrefillDone(uint64_t attempt) override {
      if (const auto sent = stream.router.receivers_.extract(attempt)) {
        sent.mapped().first->OnKvArrived(sent.mapped().second);
      }
      cluster::WorkerMessage message;
      message.mutable_done()->set_attempt(attempt);
      stream.Send(message);
    }

    const Stream stream;
    SimulatedPrefill unit;
  };

  struct DecodeWorker final : DecodeListener {
    DecodeWorker(Stream to, const Conditions& conditions)
        : stream(to), unit(to.router.deployment_.decode, conditions, to.router.events_, *this) {}

    void OnReserved(uint64_t attempt) override {
      cluster::WorkerMessage message;
      message.mutable_reserved()->set_attempt(attempt);
      // The attempt's number serves as the ticket.
      message.mutable_reserved()->mutable_target()->set_ticket(attempt);
      stream.router.reserved_on_[attempt] = &unit;
      stream.Send(message);
    }
    // No decision of the router depends on when the tokens come, so it gets them all at the end.
    void OnDecodeEnded(uint64_t attempt, int tokens, bool preempted) override {
      if (tokens > 0) stream.SendTokens(attempt, tokens, 0);
      if (!preempted) return;
      ++stream.router.run_.preemptions;
      cluster::WorkerMessage message;
      message.mutable_failed()->set_attempt(attempt);
      message.mutable_failed()->set_cause(cluster::Failed::CAUSE_PREEMPTED);
      stream.Send(message);
    }

    const Stream stream;
    SimulatedDecode unit;
  };

  template <typename Workers>
  static StepTotals SumOf(const Workers& workers) {
    StepTotals sum;
    for (const auto& worker : workers) sum += worker.unit.totals();
    return sum;
  }

  bool more() const { return run_.outcomes.size() < load_.size(); }

  server::Time RouterTime() {
    const double gap = events_.now() - std::exchange(router_seconds_, events_.now());
    return router_time_ += std::chrono::duration_cast<server::Clock::duration>(
               std::chrono::duration<double>(std::min(gap, kMaxRouterGapSeconds)));
  }

  absl::Status JoinWorkers() {
    const int prefill_units = deployment_.prefill.units;
    for (int number = 1; number <= prefill_units + deployment_.decode.units; ++number) {
      const Stream stream{*this, server::WorkerKey(number)};
      const bool prefill = number <= prefill_units;
      const cluster::Hello hello =
          SimulatedHello(prefill ? deployment_.prefill : deployment_.decode, number, context_);
      Conditions conditions = deployment_.conditions;
      conditions.seed = (conditions.seed << 20) + number;
      if (prefill) {
        prefill_.emplace_back(stream, conditions);
      } else {
        decode_.emplace_back(stream, conditions);
      }
      RETURN_IF_ERROR(dispatcher_.Join(stream.key, hello, RouterTime()));
      index_.AddWorker(stream.key, hello);
    }
    return absl::OkStatus();
  }

  void SendHeartbeats() {
    next_heartbeat_ = events_.now() + kHeartbeatSeconds;
    const auto send = [](const auto& workers, const PoolLayout& layout) {
      for (const auto& worker : workers) {
        cluster::WorkerMessage message;
        cluster::Heartbeat& heartbeat = *message.mutable_heartbeat();
        for (int rank = 0; rank < layout.unit.dp_size(); ++rank) {
          const RankReport report = worker.unit.ReportOf(rank);
          heartbeat.add_rank_kv_pages_used(report.used_pages);
          heartbeat.add_rank_requests(report.running + report.waiting);
          heartbeat.set_kv_pages_used(heartbeat.kv_pages_used() + report.used_pages);
          heartbeat.set_running(heartbeat.running() + report.running);
          heartbeat.set_waiting(heartbeat.waiting() + report.waiting);
          heartbeat.set_prompt_work_done(heartbeat.prompt_work_done() + report.work_done);
          heartbeat.set_prompt_work_left(heartbeat.prompt_work_left() + report.work_left);
        }
        worker.stream.Send(message);
      }
    };
    send(prefill_, deployment_.prefill);
    send(decode_, deployment_.decode);
    dispatcher_.Tick(RouterTime());
  }

  void SubmitDue() {
    while (more() && load_[run_.outcomes.size()].time <= events_.now()) Submit();
    if (more()) events_.At(load_[run_.outcomes.size()].time, [this] { SubmitDue(); });
  }

  void Submit() {
    const size_t index = run_.outcomes.size();
    run_.outcomes.push_back({.arrived = events_.now()});
    const TimedRequest& request = load_[index];
    dispatcher_.Submit(server::RequestId{index + 1},
                       {PromptOf(request, index), pacing_.prefill_only ? 1 : request.output},
                       RouterTime());
    if (more()) return;
    run_.prefill = SumOf(prefill_);
    run_.decode = SumOf(decode_);
  }

  absl::Status CarryOutEffects() {
    for (server::Effects& pending = dispatcher_.effects();
         !pending.messages.empty() || !pending.outputs.empty() || !pending.lookups.empty() ||
         !pending.ended_prefills.empty();) {
      server::Effects effects = std::exchange(pending, {});
      for (const auto& [key, message] : effects.messages) Deliver(key, message);
      for (const auto& [id, output] : effects.outputs) RETURN_IF_ERROR(Record(id, output));
      for (const server::PlacementId id : effects.ended_prefills) index_.RemoveInFlight(id);
      for (server::PrefixLookup& lookup : effects.lookups) Route(std::move(lookup));
    }
    return absl::OkStatus();
  }

  void Route(server::PrefixLookup lookup) {
    const uint64_t attempt = lookup.message.attempt();
    server::Demand demand = server::PrefillDemand(lookup.message.sequence(), lookup.needed_context);
    if (!may_hit_) demand.tags.clear();
    const std::optional<server::Placement> placement = dispatcher_.PlacePrefill(
        std::move(lookup.message), demand, index_.Match(demand.tags), RouterTime());
    if (!placement) return;
    tags_[attempt] = demand.tags;
    index_.AddInFlight(*placement, std::move(demand));
  }

  absl::Status Record(server::RequestId id, const server::TokenOutput& output) {
    RETURN_IF_ERROR(Annotate(output.error, "a simulated request failed"));
    RequestOutcome& outcome = run_.outcomes[static_cast<size_t>(id) - 1];
    if (output.index == 0) {
      outcome.first_token = events_.now();
      outcome.cached_tokens = output.cached_tokens;
    }
    if (!output.last()) return absl::OkStatus();
    outcome.ended = events_.now();
    ++ended_;
    if (pacing_.clients > 0 && more()) Submit();
    return absl::OkStatus();
  }

  void Deliver(server::WorkerKey key, const cluster::RouterMessage& message) {
    const size_t index = static_cast<size_t>(key) - 1;
    if (index < prefill_.size()) return DeliverToPrefill(static_cast<int>(index), message);
    SimulatedDecode& unit = decode_[index - prefill_.size()].unit;
    if (message.has_reserve()) {
      const cluster::Sequence& sequence = message.reserve().sequence();
      unit.Add({.attempt = message.reserve().attempt(),
                .rank = message.reserve().rank(),
                .length = sequence.tokens_size(),
                .resumed = sequence.tokens_size() - sequence.prompt_length(),
                .tokens = sequence.max_tokens() - 1});
    } else if (message.has_start()) {
      unit.OnFirstToken(message.start().attempt());
    } else if (message.has_cancel()) {
      unit.Cancel(message.cancel().attempt());
    }
  }

  void DeliverToPrefill(int index, const cluster::RouterMessage& message) {
    SimulatedPrefill& unit = prefill_[index].unit;
    if (message.has_prefill()) {
      const cluster::Prefill& prefill = message.prefill();
      const size_t number = std::stoull(prefill.sequence().request_id());
      const TimedRequest& request = load_[number];
      const bool resumed = prefill.sequence().tokens_size() > request.input;
      if (!resumed) run_.outcomes[number].unit = index;
      unit.Add({.attempt = prefill.attempt(),
                .rank = prefill.rank(),
                .length = prefill.sequence().tokens_size(),
                .tags = std::move(tags_.extract(prefill.attempt()).mapped()),
                .given_hits = request.given_hits,
                .sends_kv = prefill.sends_kv(),
                .resumed = resumed});
    } else if (message.has_send_kv()) {
      const uint64_t ticket = message.send_kv().target().ticket();
      receivers_[message.send_kv().attempt()] = {reserved_on_.extract(ticket).mapped(), ticket};
      unit.SendKv(message.send_kv().attempt());
    } else if (message.has_cancel()) {
      unit.Cancel(message.cancel().attempt());
    }
  }

  const Deployment& deployment_;
  const Load& load_;
  const Pacing pacing_;
  const int context_ = LongestRequest(load_);
  // Most of a simulation's time goes to the prefix caches, so they stay empty if they cannot hit.
  const bool may_hit_ = !pacing_.prefill_only || std::ranges::any_of(load_, [](const auto& each) {
    return !each.blocks.empty();
  });

  EventQueue events_;
  server::Metrics metrics_;
  server::Dispatcher dispatcher_{
      {.vocab_size = 1, .context = context_, .max_queue = std::numeric_limits<int>::max()},
      metrics_};
  server::KvIndex index_;
  server::Time router_time_;
  double router_seconds_ = 0;
  double next_heartbeat_ = 0;

  std::deque<PrefillWorker> prefill_;
  std::deque<DecodeWorker> decode_;
  // By attempt: the tags of a prompt that is on its way to prefill, the unit that has reserved
  // pages, and the unit and attempt to which prefill sends.
  absl::flat_hash_map<uint64_t, std::vector<PageTag>> tags_;
  absl::flat_hash_map<uint64_t, SimulatedDecode*> reserved_on_;
  absl::flat_hash_map<uint64_t, std::pair<SimulatedDecode*, uint64_t>> receivers_;

  ClusterRun run_;
  size_t ended_ = 0;
};

// A simulated page takes about this many bytes of this process's memory once it is in use.
constexpr double kBytesPerSimulatedPage = 200;
constexpr double kMaxSimulatedBytes = 8e9;

}  // namespace

absl::StatusOr<ClusterRun> SimulateCluster(const Deployment& deployment, const Load& load,
                                           Pacing pacing) {
  Deployment bounded = deployment;
  // Pages that the load cannot fill change nothing, and would only take memory here.
  int64_t load_pages = 0;
  for (const TimedRequest& request : load) load_pages += PagesFor(request.input + request.output);
  for (PoolLayout* layout : {&bounded.prefill, &bounded.decode}) {
    layout->kv_pages = static_cast<int>(std::min<int64_t>(
        {layout->kv_pages, 2 * load_pages, std::numeric_limits<int>::max() / layout->unit.ranks}));
  }
  const PoolLayout& prefill = bounded.prefill;
  const double pages = 1.0 * prefill.units * prefill.unit.dp_size() * prefill.kv_pages;
  if (pages * kBytesPerSimulatedPage > kMaxSimulatedBytes) {
    return ResourceExhausted(
        "the prefill pool has {:.3g} KV pages, and at most {:.3g} can be simulated; give fewer "
        "units, or a smaller --kv-memory",
        pages, kMaxSimulatedBytes / kBytesPerSimulatedPage);
  }
  return SimulatedCluster(bounded, load, pacing).Run();
}

}  // namespace tandem::planner
