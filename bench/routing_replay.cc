// Replays a Mooncake trace through the router's registry and the workers' page pools, and prints
// the hit rates and the loads. Time is simulated: a unit computes one prompt after another, on all
// of its ranks, and each rank has its own cache.
//
//   routing_replay TRACE.jsonl
#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <limits>
#include <numeric>

#include "engine/page_pool.h"
#include "server/lifecycle/offline_router.h"
#include "tools/common/trace.h"

namespace tandem {
namespace {

// The share of the trace's distinct tokens that all caches hold together.
constexpr double kCachedShare = 0.24;

struct Shape {
  int units;
  int ranks;
};

struct Arrival {
  double time;
  server::Demand demand;
};

std::vector<Arrival> ArrivalsOf(const std::vector<tools::TraceRequest>& trace) {
  std::vector<Arrival> arrivals;
  for (const tools::TraceRequest& request : trace) {
    cluster::Sequence sequence;
    for (int i = 0; i < request.input_length; ++i) {
      const size_t block = i / tools::kTraceBlockTokens;
      sequence.add_tokens(static_cast<Token>(request.hash_ids.empty() ? ~arrivals.size()
                                                                      : request.hash_ids[block]));
    }
    sequence.set_prompt_length(request.input_length);
    arrivals.push_back({request.time, server::PrefillDemand(sequence, request.input_length)});
  }
  return arrivals;
}

// The prefix cache of one prefill rank.
class Cache {
 public:
  explicit Cache(int pages) : pool_(pages), tags_(pages) {
    pool_.OnEvict(
        [this](engine::PageId page) { events.add_lost(tags_[static_cast<size_t>(page)]); });
  }

  // Returns how many of the prompt's tokens it has to compute.
  int Compute(const server::Demand& demand) {
    std::vector<engine::PageKey> keys(demand.tags.size());
    for (size_t i = 0; i < keys.size(); ++i)
      std::memcpy(keys[i].data(), &demand.tags[i], sizeof(PageTag));
    engine::PageLease lease = pool_.MatchPrefix(keys);
    const int found = std::min(lease.size(), PagesFor(demand.length) - 1);
    TANDEM_CHECK(lease.GrowTo(demand.length).ok());
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!pool_.Cache(lease.pages()[i], keys[i])) continue;
      events.add_gained(tags_[static_cast<size_t>(lease.pages()[i])] =
                            static_cast<uint64_t>(demand.tags[i]));
    }
    return demand.length - found * kPageTokens;
  }

  cluster::KvEvents events;

 private:
  engine::PagePool pool_;
  std::vector<uint64_t> tags_;
};

struct Unit {
  std::deque<Cache> caches;
  // The request at the front is being computed, until `free_at`.
  std::deque<std::pair<const Arrival*, server::Placement>> queue;
  double free_at = 0;
  int cached = 0;
  double computed = 0;
};

class Pool {
 public:
  Pool(Shape shape, int pages, double tokens_per_second) : speed_(tokens_per_second) {
    for (int i = 0; i < shape.units; ++i) {
      cluster::Hello hello;
      hello.set_protocol_version(cluster::PROTOCOL_VERSION);
      hello.set_worker_id(std::to_string(i));
      hello.set_pool(cluster::POOL_PREFILL);
      hello.set_ranks(shape.ranks);
      hello.set_max_positions(std::numeric_limits<int>::max());
      hello.set_kv_pages_per_rank(pages);
      hello.set_prefix_cache(true);
      TANDEM_CHECK(routing_.Add(server::WorkerKey(i), hello, {}).ok());
      Unit& unit = units_.emplace_back();
      while (std::ssize(unit.caches) < shape.ranks) unit.caches.emplace_back(pages);
    }
  }

  void Replay(const std::vector<Arrival>& arrivals, bool round_robin) {
    for (size_t i = 0; i < arrivals.size(); ++i) {
      const Arrival& arrival = arrivals[i];
      RunUntil(arrival.time);
      SendHeartbeats(arrival.time);
      // Round-robin leaves the registry one choice.
      std::vector<server::WorkerKey> others;
      for (size_t other = 1; round_robin && other < units_.size(); ++other)
        others.push_back(server::WorkerKey((i + other) % units_.size()));
      server::Placement placement = routing_.Place(arrival.demand, others, {});
      Unit& unit = units_[static_cast<size_t>(placement.worker)];
      unit.queue.emplace_back(&arrival, std::move(placement));
      if (unit.queue.size() == 1) Begin(unit);
    }
    RunUntil(std::numeric_limits<double>::infinity());
  }

  double computed() const {
    return std::accumulate(units_.begin(), units_.end(), 0.0,
                           [](double sum, const Unit& unit) { return sum + unit.computed; });
  }
  double busiest() const { return std::ranges::max_element(units_, {}, &Unit::computed)->computed; }
  double total_seconds() const { return total_seconds_; }

 private:
  void Begin(Unit& unit) {
    const Arrival& arrival = *unit.queue.front().first;
    const int tokens = unit.caches[unit.queue.front().second.rank].Compute(arrival.demand);
    unit.cached = arrival.demand.length - tokens;
    unit.computed += tokens;
    unit.free_at = std::max(unit.free_at, arrival.time) + tokens / speed_;
    total_seconds_ += unit.free_at - arrival.time;
  }

  void SendHeartbeats(double time) {
    for (size_t i = 0; i < units_.size(); ++i) {
      const Unit& unit = units_[i];
      cluster::Heartbeat heartbeat;
      if (!unit.queue.empty()) {
        const double position =
            unit.queue.front().first->demand.length - (unit.free_at - time) * speed_;
        heartbeat.set_prompt_work_done(scheduler::PromptWork(unit.cached, position));
      }
      routing_.OnHeartbeat(server::WorkerKey(i), heartbeat);
    }
  }

  void RunUntil(double time) {
    for (Unit& unit : units_) {
      while (!unit.queue.empty() && unit.free_at <= time) {
        const server::Placement& placement = unit.queue.front().second;
        cluster::KvEvents events = std::exchange(unit.caches[placement.rank].events, {});
        events.set_rank(placement.rank);
        routing_.OnKvEvents(placement.worker, events);
        routing_.Release(placement);
        unit.queue.pop_front();
        if (!unit.queue.empty()) Begin(unit);
      }
    }
  }

  const double speed_;
  server::OfflineRouter routing_{0, std::numeric_limits<int>::max()};
  std::deque<Unit> units_;
  double total_seconds_ = 0;
};

void Report(const std::vector<Arrival>& arrivals, Shape shape) {
  absl::flat_hash_set<PageTag> distinct;
  double tokens = 0;
  int longest = 0;
  for (const Arrival& arrival : arrivals) {
    longest = std::max(longest, arrival.demand.length);
    distinct.insert(arrival.demand.tags.begin(), arrival.demand.tags.end());
    tokens += arrival.demand.length;
  }
  const int ranks = shape.units * shape.ranks;
  const int pages =
      std::max(static_cast<int>(kCachedShare * static_cast<double>(distinct.size()) / ranks),
               PagesFor(longest));
  Cache one(ranks * pages);
  double least = 0;
  for (const Arrival& arrival : arrivals) least += one.Compute(arrival.demand);
  fmt::print("\n{} units of {} ranks of {} tokens; one cache of that size hits {:.1f}%\n",
             shape.units, shape.ranks, pages * kPageTokens, 100 - 100 * least / tokens);
  fmt::print("busy  routing      hits   of one cache  busiest/mean  mean first token\n");
  for (const double busy : {0.1, 0.5, 0.8}) {
    for (const bool round_robin : {false, true}) {
      // With one shared cache, the units would be busy for that fraction of the time.
      Pool pool(shape, pages, least / arrivals.back().time / shape.units / busy);
      pool.Replay(arrivals, round_robin);
      fmt::print("{:3.0f}%  {:11}  {:4.1f}%  {:11.1f}%  {:12.3f}  {:14.2f} s\n", 100 * busy,
                 round_robin ? "round-robin" : "tandem", 100 - 100 * pool.computed() / tokens,
                 100 * (tokens - pool.computed()) / (tokens - least),
                 pool.busiest() * shape.units / pool.computed(),
                 pool.total_seconds() / static_cast<double>(arrivals.size()));
    }
  }
}

}  // namespace
}  // namespace tandem

int main(int count, char** arguments) {
  const auto trace = count == 2 ? tandem::tools::ReadTrace(arguments[1])
                                : tandem::InvalidArgument("usage: routing_replay TRACE.jsonl");
  if (!trace.ok()) {
    fmt::print(stderr, "{}\n", tandem::Message(trace.status()));
    return 1;
  }
  const std::vector<tandem::Arrival> arrivals = tandem::ArrivalsOf(*trace);
  for (const tandem::Shape shape : {tandem::Shape{8, 1}, {4, 8}, {4, 32}}) {
    tandem::Report(arrivals, shape);
  }
}
