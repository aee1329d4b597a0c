#include "server/lifecycle/worker_registry.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tandem::server {
namespace {

constexpr int kMaxRanks = 4096;

bool Serves(const Worker& worker, const Demand& demand, AdmissionId call) {
  return worker.hello.pool() == demand.pool && worker.Takes(call) &&
         worker.context() >= demand.needed_context;
}

absl::Status CheckHello(const cluster::Hello& hello) {
  if (hello.protocol_version() != cluster::PROTOCOL_VERSION) {
    return FailedPrecondition(
        "the worker speaks protocol version {}, and the router version {}: "
        "run the same release of tandem on both",
        hello.protocol_version(), int{cluster::PROTOCOL_VERSION});
  }
  const bool has_pool =
      hello.pool() == cluster::POOL_PREFILL || hello.pool() == cluster::POOL_DECODE;
  if (hello.worker_id().empty() || !has_pool) {
    return FailedPrecondition("the worker did not give its id and its pool");
  }
  if (hello.ranks() < 1 || hello.ranks() > kMaxRanks || hello.max_positions() < 1 ||
      hello.kv_pages_per_rank() < 1 ||
      hello.kv_pages_per_rank() > std::numeric_limits<int>::max() / hello.ranks()) {
    return FailedPrecondition("a worker cannot have {} ranks of {} KV pages, for {} positions",
                              hello.ranks(), hello.kv_pages_per_rank(), hello.max_positions());
  }
  return absl::OkStatus();
}

// For a rank that holds the first `tags` of the demand's tags. At least one token is always
// computed, since it gives the logits.
void SetCached(scheduler::RankLoad& load, const Demand& demand, int tags) {
  load.has_sibling = demand.has_group_tag && tags == std::ssize(demand.tags);
  load.cached_tokens = load.has_sibling ? demand.length - 1
                                        : std::min(tags, PagesFor(demand.length) - 1) * kPageTokens;
}

}  // namespace

int Worker::context() const {
  const int64_t kv_tokens = int64_t{hello.kv_pages_per_rank()} * kPageTokens;
  return static_cast<int>(std::min<int64_t>(hello.max_positions(), kv_tokens));
}

absl::Status WorkerRegistry::Add(WorkerKey key, const cluster::Hello& hello, Time now) {
  RETURN_IF_ERROR(CheckHello(hello));
  if (hello.vocab_size() != vocab_size_) {
    return FailedPrecondition(
        "the worker has another model than the router: its vocabulary has {} tokens, not {}",
        hello.vocab_size(), vocab_size_);
  }
  // Either the worker knows this router by two addresses, or its old stream is dead and will soon
  // time out.
  if (FindById(hello.worker_id())) return absl::AlreadyExistsError("the worker has joined already");
  RETURN_IF_ERROR(model_.Admit(hello));
  workers_[key] = {.hello = hello,
                   .incarnation = Incarnation{std::hash<std::string>()(hello.worker_id())},
                   .last_heard = now,
                   .load = WorkerLoad(hello)};
  rank_count_ += hello.ranks();
  Tick(now);
  return absl::OkStatus();
}

void WorkerRegistry::Remove(WorkerKey key) {
  if (const auto entry = workers_.extract(key)) rank_count_ -= entry.mapped().hello.ranks();
}

Worker* WorkerRegistry::Find(WorkerKey key) {
  const auto found = workers_.find(key);
  return found == workers_.end() ? nullptr : &found->second;
}

std::optional<WorkerKey> WorkerRegistry::FindById(std::string_view id) const {
  for (const auto& [key, worker] : workers_) {
    if (worker.hello.worker_id() == id) return key;
  }
  return std::nullopt;
}

int WorkerRegistry::Context() const {
  int context = context_;
  for (const Capacity& capacity : capacities_) {
    if (capacity.context > 0) context = std::min(context, capacity.context);
  }
  return context;
}

bool WorkerRegistry::KnowsContext() const {
  return std::ranges::all_of(capacities_, [](const Capacity& each) { return each.context > 0; });
}

void WorkerRegistry::Tick(Time now) {
  for (const cluster::Pool pool : kPools) {
    Capacity& capacity = capacities_[IndexOf(pool)];
    const int largest = LargestContext(pool);
    if (largest >= capacity.context || now - capacity.last_seen >= timeouts_.large_worker) {
      capacity = {largest, now};
    }
  }
}

int WorkerRegistry::LargestContext(cluster::Pool pool, AdmissionId call) const {
  int largest = 0;
  for (const auto& [key, worker] : workers_) {
    if (worker.hello.pool() != pool || !worker.Takes(call)) continue;
    largest = std::max(largest, worker.context());
    if (largest >= context_) return context_;
  }
  return largest;
}

bool WorkerRegistry::IsSuspect(WorkerKey key, const Worker& worker,
                               std::span<const WorkerKey> suspects, Time now) const {
  const bool circuit_open = worker.consecutive_failures >= kCircuitBreakerFailures &&
                            now - worker.last_failure < timeouts_.circuit_breaker;
  return circuit_open || std::ranges::find(suspects, key) != suspects.end();
}

bool WorkerRegistry::HasRoomOnSmallerWorker(const Demand& demand, WorkerKey current,
                                            std::span<const WorkerKey> suspects, Time now) const {
  const int current_context = workers_.at(current).context();
  for (const auto& [key, worker] : workers_) {
    if (worker.context() >= current_context || !Serves(worker, demand, AdmissionId::kFuture) ||
        IsSuspect(key, worker, suspects, now)) {
      continue;
    }
    const int max_batch = worker.load.Unit().max_batch;
    for (int rank = 0; rank < worker.hello.ranks(); ++rank) {
      if (!scheduler::MustWait(worker.load.Rank(rank), max_batch, demand.length)) return true;
    }
  }
  return false;
}

void WorkerRegistry::ListCandidates(const Demand& demand, const PrefixMatch& match,
                                    std::span<const WorkerKey> suspects, Time now,
                                    AdmissionId call) {
  candidate_keys_.clear();
  candidates_.clear();
  candidate_ranks_.clear();
  // The candidates point into the ranks, so those must not move.
  candidate_ranks_.reserve(rank_count_);
  const auto units = match.pages.empty() ? std::span<const KvIndex::Unit>() : match.index->units();
  auto unit = units.begin();
  for (const auto& [key, worker] : workers_) {
    if (!Serves(worker, demand, call)) continue;
    while (unit != units.end() && unit->key < key) ++unit;
    const bool indexed = unit != units.end() && unit->key == key;
    for (int rank = 0; rank < worker.hello.ranks(); ++rank) {
      scheduler::RankLoad& load = candidate_ranks_.emplace_back(worker.load.Rank(rank));
      if (indexed) SetCached(load, demand, match.pages[unit->rank_ids[rank]]);
    }
    candidate_keys_.push_back(key);
    scheduler::UnitLoad& candidate = candidates_.emplace_back(worker.load.Unit());
    candidate.ranks = std::span(candidate_ranks_).last(worker.hello.ranks());
    candidate.suspect = IsSuspect(key, worker, suspects, now);
  }
}

Placement WorkerRegistry::Place(const Demand& demand, const PrefixMatch& match,
                                std::span<const WorkerKey> suspects, Time now, AdmissionId call) {
  if (LargestContext(demand.pool) >= demand.needed_context) call = AdmissionId::kFuture;
  ListCandidates(demand, match, suspects, now, call);
  TANDEM_CHECK(!candidates_.empty());
  const bool prefill = demand.pool == cluster::POOL_PREFILL;
  const scheduler::Pick pick = prefill ? scheduler::PickPrefillRank(candidates_, demand.length)
                                       : scheduler::PickDecodeRank(candidates_, demand.length);
  const WorkerKey key = candidate_keys_[pick.unit];
  const int cached = candidates_[pick.unit].ranks[pick.rank].cached_tokens;
  WorkerLoad& load = workers_.at(key).load;
  if (prefill) {
    const double decay = scheduler::RecentTokensDecay(static_cast<int>(candidate_ranks_.size()));
    for (auto& [other, worker] : workers_) {
      if (worker.hello.pool() == demand.pool) worker.load.DecayRecentTokens(decay);
    }
    const int pages = cached / kPageTokens;
    const bool hot = pages > 0 && match.index->IsShared(key, pick.rank, demand.tags[pages - 1]);
    load.AddRecentTokens(pick.rank,
                         scheduler::RecentTokensCharge(candidates_, pick, demand.length, hot));
  } else {
    load.set_longest(scheduler::LongestOfLate(candidates_[pick.unit], demand.length));
  }
  const Placement placement{.id = PlacementId{++placements_},
                            .worker = key,
                            .rank = pick.rank,
                            .tokens = demand.length - cached,
                            .work = std::llround(scheduler::PromptWork(cached, demand.length))};
  load.Add(placement);
  return placement;
}

void WorkerRegistry::Release(const Placement& placement) {
  if (Worker* worker = Find(placement.worker)) worker->load.Release(placement);
}

void WorkerRegistry::RecordFailure(WorkerKey key, Time now) {
  Worker& worker = workers_.at(key);
  ++worker.consecutive_failures;
  worker.last_failure = now;
}

}  // namespace tandem::server
