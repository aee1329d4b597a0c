// Replays a Mooncake trace through the router's registry for a decode pool, and prints how even the
// ranks of a unit stay. Time is simulated, in steps that each give every answer one token. The
// trace is sped up to reach a mean batch, and repeated.
//
//   decode_replay TRACE.jsonl
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "server/lifecycle/offline_router.h"
#include "tools/common/trace.h"

namespace tandem {
namespace {

// DeepSeek-V3's.
constexpr int kContext = 163'840;
constexpr int kRanks = 144;
constexpr int kMaxBatch = 64;
// The traces' longest answer has 2,000 tokens, so the pool has filled after as many steps.
constexpr int kWarmUpSteps = 2000;
constexpr int kSteps = 6000;
constexpr int kStepsPerHeartbeat = 4;

// Sums over the steps and the units: of the greatest value of any rank, and of the mean.
struct Imbalance {
  void Add(const std::vector<int64_t>& by_rank) {
    greatest += static_cast<double>(std::ranges::max(by_rank));
    mean += static_cast<double>(std::reduce(by_rank.begin(), by_rank.end())) / kRanks;
  }
  double ratio() const { return greatest / mean; }

  double greatest = 0;
  double mean = 0;
};

class DecodePool {
 public:
  explicit DecodePool(int units) : units_(units) {
    for (int i = 0; i < units; ++i) {
      cluster::Hello hello;
      hello.set_protocol_version(cluster::PROTOCOL_VERSION);
      hello.set_worker_id(std::to_string(i));
      hello.set_pool(cluster::POOL_DECODE);
      hello.set_ranks(kRanks);
      hello.set_max_positions(kContext);
      hello.set_kv_pages_per_rank(kMaxBatch * PagesFor(kContext));
      hello.set_max_batch(kMaxBatch);
      TANDEM_CHECK(routing_.Add(server::WorkerKey(i), hello, {}).ok());
    }
  }

  void Place(const tools::TraceRequest& request) {
    const int length = request.input_length;
    const server::Placement placement =
        routing_.Place({cluster::POOL_DECODE, length, length}, {}, {});
    Count(placement, 1, length);
    ends_.insert({step_ + request.output_length, {placement, length + request.output_length}});
  }

  void Step() {
    ++step_;
    for (size_t i = 0; i < units_.size(); ++i) {
      Unit& unit = units_[i];
      std::vector<int64_t> time(kRanks);
      for (int rank = 0; rank < kRanks; ++rank) {
        unit.tokens[rank] += unit.requests[rank];
        time[rank] = unit.tokens[rank] + 1024 * unit.requests[rank];
      }
      if (step_ % kStepsPerHeartbeat == 0) SendHeartbeat(i);
      if (step_ <= kWarmUpSteps) continue;
      kv.Add(unit.tokens);
      requests.Add(unit.requests);
      both.Add(time);
    }
    for (auto next = ends_.begin(); next != ends_.end() && next->first == step_;) {
      const auto& [placement, tokens] = next->second;
      Count(placement, -1, -tokens);
      routing_.Release(placement);
      next = ends_.erase(next);
    }
  }

  Imbalance kv;
  Imbalance requests;
  // A request counts as 1,024 tokens of KV.
  Imbalance both;

 private:
  struct Unit {
    std::vector<int64_t> requests = std::vector<int64_t>(kRanks);
    std::vector<int64_t> tokens = std::vector<int64_t>(kRanks);
  };

  void Count(const server::Placement& placement, int count, int tokens) {
    Unit& unit = units_[static_cast<size_t>(placement.worker)];
    unit.requests[placement.rank] += count;
    unit.tokens[placement.rank] += tokens;
  }

  void SendHeartbeat(size_t unit) {
    cluster::Heartbeat heartbeat;
    for (const int64_t tokens : units_[unit].tokens) {
      heartbeat.add_rank_kv_pages_used(PagesFor(static_cast<int>(tokens)));
    }
    routing_.OnHeartbeat(server::WorkerKey(unit), heartbeat);
  }

  server::OfflineRouter routing_{0, kContext};
  std::vector<Unit> units_;
  // By the step in which an answer ends: its place, and its length then.
  std::multimap<int, std::pair<server::Placement, int>> ends_;
  int step_ = 0;
};

void Report(const std::vector<tools::TraceRequest>& trace, int units, int batch) {
  double answer_tokens = 0;
  for (const tools::TraceRequest& request : trace) answer_tokens += request.output_length;
  const double steps_per_round = answer_tokens / (units * kRanks * batch);
  const auto arrival_step = [&](size_t index) {
    const size_t round = index / trace.size();
    const double part = trace[index % trace.size()].time / trace.back().time;
    return steps_per_round * (static_cast<double>(round) + part);
  };
  DecodePool pool(units);
  size_t next = 0;
  for (int step = 0; step < kSteps; ++step) {
    for (; arrival_step(next) <= step; ++next) pool.Place(trace[next % trace.size()]);
    pool.Step();
  }
  fmt::print("{:5}  {:10}  {:8.2f}  {:4.2f}  {:4.2f}  {:20.0f}\n", units, batch,
             pool.requests.ratio(), pool.kv.ratio(), pool.both.ratio(),
             pool.both.greatest / units / (kSteps - kWarmUpSteps));
}

absl::Status Replay(const char* path) {
  ASSIGN_OR_RETURN(std::vector<tools::TraceRequest> trace, tools::ReadTrace(path));
  std::erase_if(trace, [](const tools::TraceRequest& request) {
    return request.output_length < 2 ||
           int64_t{request.input_length} + request.output_length > kContext;
  });
  if (trace.empty() || trace.back().time <= 0) {
    return InvalidArgument("the trace needs answers within the context, at different times");
  }
  fmt::print("The greatest of {} ranks, divided by their mean:\n", kRanks);
  fmt::print("units  mean batch  requests    KV  both  slowest rank, tokens\n");
  for (const int units : {1, 3}) {
    for (const int batch : {4, 8, 16, 32, 48}) Report(trace, units, batch);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tandem

int main(int count, char** arguments) {
  const absl::Status status = count == 2
                                  ? tandem::Replay(arguments[1])
                                  : tandem::InvalidArgument("usage: decode_replay TRACE.jsonl");
  if (!status.ok()) fmt::print(stderr, "{}\n", tandem::Message(status));
  return status.ok() ? 0 : 1;
}
