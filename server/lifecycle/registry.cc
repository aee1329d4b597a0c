#include "server/lifecycle/registry.h"

#include <algorithm>
#include <limits>

#include "base/fingerprint.h"

namespace tandem::server {
namespace {

constexpr int kMaxRanks = 4096;

bool Serves(const Worker& worker, cluster::Pool pool, int final_length) {
  return worker.hello.pool() == pool && !worker.draining && worker.context() >= final_length;
}

absl::Status CheckHello(const cluster::Hello& hello) {
  if (hello.protocol_version() != cluster::PROTOCOL_VERSION) {
    return FailedPrecondition("the worker speaks protocol version {}, and the router version {}",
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

scheduler::RankLoad LoadOf(const Worker& worker, int rank) {
  scheduler::RankLoad load = worker.ranks[rank];
  // The heartbeat knows of other routers and of growth; the own count knows what came since.
  const int64_t pages = worker.rank_kv_pages_used.empty()
                            ? worker.kv_pages_used / worker.hello.ranks()
                            : worker.rank_kv_pages_used[rank];
  load.kv_tokens = std::max(pages * kPageTokens, load.tokens);
  load.free_tokens = int64_t{worker.hello.kv_pages_per_rank()} * kPageTokens - load.kv_tokens;
  return load;
}

// For a rank that holds `tags` of the demand's tags.
void SetCached(scheduler::RankLoad& load, const Demand& demand, int tags) {
  load.has_sibling = demand.in_family && tags == std::ssize(demand.tags);
  load.cached = load.has_sibling ? demand.length - 1
                                 : std::min(tags, PagesFor(demand.length) - 1) * kPageTokens;
}

}  // namespace

Demand PrefillDemand(const cluster::Sequence& sequence, int final_length) {
  Demand demand{cluster::POOL_PREFILL, sequence.tokens_size(), final_length};
  if (sequence.score_prompt()) return demand;
  const uint64_t family = demand.length == sequence.prompt_length() ? sequence.family() : 0;
  demand.tags = TagPages(std::span(sequence.tokens().data(), sequence.prompt_length()),
                         sequence.cache_salt(), family);
  demand.in_family = family != 0;
  return demand;
}

int Worker::context() const {
  const int64_t kv_tokens = int64_t{hello.kv_pages_per_rank()} * kPageTokens;
  return static_cast<int>(std::min<int64_t>(hello.max_positions(), kv_tokens));
}

int Worker::requests() const {
  int sum = 0;
  for (const scheduler::RankLoad& rank : ranks) sum += rank.requests;
  return sum;
}

absl::Status Registry::Add(WorkerKey key, const cluster::Hello& hello, Time now) {
  RETURN_IF_ERROR(CheckHello(hello));
  RETURN_IF_ERROR(CheckCompatible(hello));
  // Either the router has two addresses, or the old stream is dead and will soon be found silent.
  if (FindById(hello.worker_id())) return absl::AlreadyExistsError("the worker has joined already");
  const scheduler::RankLoad idle{.max_batch = std::max(hello.max_batch(), 1)};
  Worker& worker = workers_[key];
  worker = {.hello = hello, .last_heard = now, .ranks = std::vector(hello.ranks(), idle)};
  while (worker.slots.size() < worker.ranks.size()) worker.slots.push_back(TakeSlot());
  return absl::OkStatus();
}

int Registry::TakeSlot() {
  if (free_slots_.empty()) return slots_++;
  const int slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void Registry::Remove(WorkerKey key) {
  const auto entry = workers_.extract(key);
  if (entry.empty()) return;
  const Worker& worker = entry.mapped();
  if (worker.hello.pool() == cluster::POOL_PREFILL) index_.RemoveRanks(worker.slots);
  free_slots_.insert(free_slots_.end(), worker.slots.begin(), worker.slots.end());
}

absl::Status Registry::CheckCompatible(const cluster::Hello& hello) const {
  if (hello.vocab_size() != vocab_size_) {
    return FailedPrecondition(
        "the worker has another model than the router: its vocabulary has {} tokens, not {}",
        hello.vocab_size(), vocab_size_);
  }
  if (workers_.empty()) return absl::OkStatus();
  const cluster::Hello& other = workers_.begin()->second.hello;
  const auto weights = [](const cluster::Hello& of) -> std::string_view {
    return of.weights_fingerprint().ends_with(kInt8Mark) ? "int8" : "stored";
  };
  if (weights(hello) != weights(other)) {
    return FailedPrecondition("the worker has other weights than {}: {}, not {} (--weights)",
                              other.worker_id(), weights(hello), weights(other));
  }
  if (hello.weights_fingerprint() != other.weights_fingerprint()) {
    return FailedPrecondition(
        "the worker has another model than {}: the fingerprint of its weights is {}, not {}",
        other.worker_id(), hello.weights_fingerprint(), other.weights_fingerprint());
  }
  if (hello.kv_format() != other.kv_format()) {
    return FailedPrecondition("the worker has another KV format than {}: {}, not {} (--kv-dtype)",
                              other.worker_id(), hello.kv_format(), other.kv_format());
  }
  return absl::OkStatus();
}

Worker* Registry::Find(WorkerKey key) {
  const auto found = workers_.find(key);
  return found == workers_.end() ? nullptr : &found->second;
}

std::optional<WorkerKey> Registry::FindById(std::string_view id) const {
  for (const auto& [key, worker] : workers_) {
    if (worker.hello.worker_id() == id) return key;
  }
  return std::nullopt;
}

int Registry::Context() const {
  int context = context_;
  for (const auto& [key, worker] : workers_) {
    if (!worker.draining) context = std::min(context, worker.context());
  }
  return context;
}

bool Registry::CanServe(cluster::Pool pool, int final_length) const {
  return std::any_of(workers_.begin(), workers_.end(),
                     [&](const auto& entry) { return Serves(entry.second, pool, final_length); });
}

Seat Registry::Take(Demand demand, std::span<const WorkerKey> suspects, Time now) {
  std::vector<int> held(demand.tags.empty() ? 0 : slots_);
  index_.Match(demand.tags, held);
  std::vector<std::pair<WorkerKey, int>> places;
  std::vector<scheduler::RankLoad> loads;
  places.reserve(slots_);
  loads.reserve(slots_);
  for (const auto& [key, worker] : workers_) {
    if (!Serves(worker, demand.pool, demand.final_length)) continue;
    const bool suspect =
        std::ranges::find(suspects, key) != suspects.end() ||
        (worker.misses >= kMissesToShun && now - worker.last_miss < circuit_breaker_);
    for (int rank = 0; rank < worker.hello.ranks(); ++rank) {
      scheduler::RankLoad& load = loads.emplace_back(LoadOf(worker, rank));
      load.suspect = suspect;
      if (!held.empty()) SetCached(load, demand, held[worker.slots[rank]]);
      places.emplace_back(key, rank);
    }
  }
  TANDEM_CHECK(!loads.empty());
  const bool prefill = demand.pool == cluster::POOL_PREFILL;
  const int best =
      prefill ? scheduler::PickPrefillRank(loads) : scheduler::PickDecodeRank(loads, demand.length);
  const auto [key, rank] = places[best];
  if (prefill) {
    Fade(scheduler::RecentFade(static_cast<int>(loads.size())));
    Worker& worker = workers_.at(key);
    const int pages = loads[best].cached / kPageTokens;
    // Its cache counts a page once, and so does each seat.
    const bool popular = pages > 0 && index_.Count(worker.slots[rank], demand.tags[pages - 1]) > 1;
    worker.ranks[rank].recent += scheduler::RecentCharge(loads, best, demand.length, popular);
  }
  return Occupy(key, rank, std::move(demand), loads[best].cached);
}

void Registry::Fade(double factor) {
  for (auto& [key, worker] : workers_) {
    for (scheduler::RankLoad& load : worker.ranks) load.recent *= factor;
  }
}

Seat Registry::Occupy(WorkerKey key, int rank, Demand demand, int cached) {
  Worker& worker = workers_.at(key);
  const int64_t length = demand.length;
  Seat seat{key, rank, demand.length - cached, length * length - int64_t{cached} * cached,
            std::move(demand.tags)};
  if (!worker.hello.prefix_cache()) {
    seat.promised.erase(seat.promised.begin(), seat.promised.end() - (demand.in_family ? 1 : 0));
  }
  for (const PageTag tag : seat.promised) index_.Add(worker.slots[rank], tag);
  scheduler::RankLoad& load = worker.ranks[rank];
  ++load.requests;
  load.tokens += seat.tokens;
  load.squared_tokens += seat.squared_tokens;
  load.last_turn = ++turns_;
  return seat;
}

void Registry::Release(const Seat& seat) {
  Worker* worker = Find(seat.worker);
  if (worker == nullptr) return;
  scheduler::RankLoad& load = worker->ranks[seat.rank];
  --load.requests;
  load.tokens -= seat.tokens;
  load.squared_tokens -= seat.squared_tokens;
  for (const PageTag tag : seat.promised) index_.Remove(worker->slots[seat.rank], tag);
}

void Registry::CountMiss(WorkerKey key, Time now) {
  Worker& worker = workers_.at(key);
  ++worker.misses;
  worker.last_miss = now;
}

void Registry::OnCacheNews(WorkerKey key, const cluster::CacheNews& news) {
  const Worker& worker = workers_.at(key);
  const bool has_rank = news.rank() >= 0 && news.rank() < worker.hello.ranks();
  if (worker.hello.pool() != cluster::POOL_PREFILL || !has_rank) return;
  const int slot = worker.slots[news.rank()];
  for (const uint64_t tag : news.gained()) index_.Add(slot, PageTag{tag});
  for (const uint64_t tag : news.lost()) index_.Remove(slot, PageTag{tag});
}

}  // namespace tandem::server
