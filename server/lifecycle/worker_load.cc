#include "server/lifecycle/worker_load.h"

#include <algorithm>
#include <cmath>

namespace tandem::server {
namespace {

// These bounds keep sums from overflowing, whatever a worker reports.
constexpr int kMaxReportedRequests = 1 << 16;
constexpr double kMaxReportedWork = 1e15;

// A NaN becomes 0.
double ReportedWork(double work) { return std::fmin(std::fmax(work, 0), kMaxReportedWork); }

}  // namespace

WorkerLoad::WorkerLoad(const cluster::Hello& hello)
    : capacity_tokens_(int64_t{hello.kv_pages_per_rank()} * kPageTokens),
      max_batch_(std::max(hello.max_batch(), 1)),
      ranks_(hello.ranks()) {}

void WorkerLoad::Add(const Placement& placement) {
  RankCounts& rank = ranks_[placement.rank];
  ++rank.requests;
  rank.tokens += placement.tokens;
  rank.work += placement.work;
  rank.last_placement = static_cast<uint64_t>(placement.id);
  ++requests_;
  work_ += placement.work;
}

void WorkerLoad::Release(const Placement& placement) {
  RankCounts& rank = ranks_[placement.rank];
  --rank.requests;
  rank.tokens -= placement.tokens;
  rank.work -= placement.work;
  --requests_;
  work_ -= placement.work;
  work_done_ = std::max(work_done_ - static_cast<double>(placement.work), 0.0);
}

void WorkerLoad::OnHeartbeat(const cluster::Heartbeat& heartbeat) {
  const auto count = static_cast<int>(ranks_.size());
  // A worker that does not report rank by rank is taken to be evenly loaded.
  const auto part = [count](const auto& by_rank, int rank, int64_t total, int64_t most) {
    return std::clamp<int64_t>(by_rank.size() == count ? by_rank[rank] : total / count, 0, most);
  };
  const int64_t all_requests = int64_t{heartbeat.running()} + heartbeat.waiting();
  for (int i = 0; i < count; ++i) {
    const int64_t pages = part(heartbeat.rank_kv_pages_used(), i, heartbeat.kv_pages_used(),
                               capacity_tokens_ / kPageTokens);
    const int64_t requests = part(heartbeat.rank_requests(), i, all_requests, kMaxReportedRequests);
    RankCounts& rank = ranks_[i];
    rank.other_tokens = std::max<int64_t>(pages * kPageTokens - rank.tokens, 0);
    rank.other_requests = std::max(static_cast<int>(requests) - rank.requests, 0);
  }
  queueing_ = heartbeat.waiting() >= count;
  // The heartbeat's work is that of all routers' prompts, and lacks those that have no pages yet.
  const auto placed = static_cast<double>(work_);
  work_done_ = std::min(ReportedWork(heartbeat.prompt_work_done()), placed);
  other_work_ = std::max(ReportedWork(heartbeat.prompt_work_left()) - (placed - work_done_), 0.0);
}

scheduler::RankLoad WorkerLoad::Rank(int rank) const {
  const RankCounts& counts = ranks_[rank];
  const int64_t kv_tokens = counts.tokens + counts.other_tokens;
  return {.requests = counts.requests + counts.other_requests,
          .kv_tokens = kv_tokens,
          // Pages that are free while requests queue are being kept for the head of that queue.
          .free_tokens = queueing_ ? 0 : capacity_tokens_ - kv_tokens,
          .last_placement = counts.last_placement,
          .work = static_cast<double>(counts.work),
          .recent_tokens = counts.recent_tokens};
}

scheduler::UnitLoad WorkerLoad::Unit() const {
  return {.work_left = static_cast<double>(work_) - work_done_ + other_work_,
          .max_batch = max_batch_,
          .longest = longest_};
}

void WorkerLoad::DecayRecentTokens(double factor) {
  for (RankCounts& rank : ranks_) rank.recent_tokens *= factor;
}

}  // namespace tandem::server
