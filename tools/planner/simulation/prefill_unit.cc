#include "tools/planner/simulation/prefill_unit.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/unit/prefill_unit.h"
#include "scheduler/overlap.h"
#include "scheduler/prefill.h"
#include "scheduler/routing.h"
#include "tools/planner/traffic.h"

namespace tandem::planner {
namespace {

scheduler::PrefillUnit SchedulingOf(const PoolLayout& layout) {
  const Unit& unit = layout.unit;
  ModelShape model = unit.setup->model;
  if (model.max_positions == 0) model.max_positions = layout.kv_pages * kPageTokens;
  engine::RankSettings settings = unit.SettingsFor(layout.batch);
  if (unit.overlap && layout.auto_overlap) settings.unit.overlap = "auto";
  const Hardware& hardware = unit.setup->hardware;
  const double cores =
      hardware.cores > 0 ? hardware.cores : hardware.bf16_flops / scheduler::kCoreFlops;
  return PrefillUnitOf(model, settings, static_cast<int>(std::clamp(cores, 1.0, 1024.0)));
}

engine::PageKey KeyOfTag(PageTag tag) {
  engine::PageKey key{};
  std::memcpy(key.data(), &tag, sizeof tag);
  return key;
}

}  // namespace

SimulatedPrefill::SimulatedPrefill(const PoolLayout& layout, const Conditions& conditions,
                                   EventQueue& events, PrefillListener& listener)
    : layout_(layout), events_(events), listener_(listener), experts_(layout.unit, conditions) {
  scheduling_ = SchedulingOf(layout);
  for (int i = 0; i < layout.unit.dp_size(); ++i) {
    Rank& rank = ranks_.emplace_back(layout.kv_pages);
    rank.pool.OnEvict([&rank](engine::PageId page) {
      rank.lost.push_back(rank.tags[static_cast<size_t>(page)]);
    });
  }
}

void SimulatedPrefill::Add(Prompt prompt) {
  Request* request =
      requests_.emplace_back(std::make_unique<Request>(Request{std::move(prompt), events_.now()}))
          .get();
  ranks_[request->rank].requests.push_back(request);
  by_attempt_[request->attempt] = request;
  Wake();
}

void SimulatedPrefill::SendKv(uint64_t attempt) {
  Request* request = Find(attempt);
  if (request == nullptr) return;
  double& link_free = ranks_[request->rank].link_free;
  link_free =
      std::max(link_free, events_.now()) + KvTransferSeconds(layout_.unit, request->computed);
  request->backlog_sent = link_free;
  if (request->computed < request->length) return;
  EndIfSent(*request);
  Wake();
}

void SimulatedPrefill::Cancel(uint64_t attempt) {
  const Request* request = Find(attempt);
  if (request == nullptr) return;
  by_attempt_.erase(attempt);
  std::erase(ranks_[request->rank].requests, request);
  requests_.erase(std::ranges::find(requests_, request, &std::unique_ptr<Request>::get));
  Wake();
}

RankReport SimulatedPrefill::ReportOf(int rank) const {
  RankReport report{.used_pages = ranks_[rank].pool.used()};
  for (const Request* request : ranks_[rank].requests) {
    ++(request->admitted ? report.running : report.waiting);
    if (!request->admitted) continue;
    report.work_done += scheduler::PromptWork(request->hit_tokens, request->computed);
    report.work_left += scheduler::PromptWork(request->computed, request->length);
  }
  return report;
}

SimulatedPrefill::Request* SimulatedPrefill::Find(uint64_t attempt) {
  const auto found = by_attempt_.find(attempt);
  return found == by_attempt_.end() ? nullptr : found->second;
}

void SimulatedPrefill::Wake() {
  if (std::exchange(awake_, true)) return;
  events_.At(events_.now(), [this] { awake_ = BeginStep(events_.now()); });
}

void SimulatedPrefill::Admit(Rank& rank) {
  // A prompt with a cache hit takes fewer pages than was planned, so more may fit after it.
  bool admitted = true;
  while (std::exchange(admitted, false) &&
         !std::ranges::all_of(rank.requests, &Request::admitted)) {
    std::vector<scheduler::Prompt> prompts;
    prompts.reserve(rank.requests.size());
    for (const Request* request : rank.requests) {
      prompts.push_back({.pages = PagesFor(request->length),
                         .admitted = request->admitted,
                         .finished = request->computed == request->length,
                         .lacks_target = request->sends_kv && !request->backlog_sent,
                         .resumed = request->resumed});
    }
    for (const int i : scheduler::AdmitToPrefill(prompts, rank.pool.free(), rank.pool.total())) {
      admitted |= TryAdmit(rank, *rank.requests[i]);
    }
  }
}

bool SimulatedPrefill::TryAdmit(Rank& rank, Request& request) {
  // The last token is always computed, since it gives the logits.
  std::vector<engine::PageKey> keys(
      std::min<size_t>(request.tags.size(), PagesFor(request.length) - 1));
  std::ranges::transform(std::span(request.tags).first(keys.size()), keys.begin(), KeyOfTag);
  engine::PageLease lease = rank.pool.MatchPrefix(keys);
  const int matched = lease.size();
  // It waits for a prompt that is computing its next page, unless that is long and gets no turn.
  const auto computes_prefix = [&](const Request* other) {
    const bool much_shorter =
        2 * (request.length - matched * kPageTokens) < other->length - other->computed;
    return other->admitted && !(other->due_round < round_ && much_shorter) &&
           other->cached_pages <= matched && matched < std::ssize(other->tags) &&
           other->tags[matched] == request.tags[matched];
  };
  if (matched < std::ssize(keys) && std::ranges::any_of(rank.requests, computes_prefix)) {
    return false;
  }
  TANDEM_CHECK(lease.GrowTo(request.length).ok());
  request.lease = std::move(lease);
  request.admitted = true;
  request.cached_pages = matched;
  request.computed = request.hit_tokens = std::max(matched * kPageTokens, request.given_hits);
  request.due_round = round_;
  return true;
}

bool SimulatedPrefill::BeginStep(double horizon) {
  ++round_;
  std::vector<int> free_pages;
  for (Rank& rank : ranks_) {
    Admit(rank);
    free_pages.push_back(rank.pool.free());
  }
  std::vector<Request*> ready;
  std::vector<scheduler::ReadyPrompt> prompts;
  for (const auto& request : requests_) {
    const int left = request->length - request->computed;
    if (!request->admitted || left == 0 || request->arrived > horizon) continue;
    ready.push_back(request.get());
    prompts.push_back({request->rank, request->computed, left, request->length - 1});
  }
  if (ready.empty()) return false;
  scheduling_.free_pages = free_pages;
  const scheduler::PrefillStep step = PlanPrefillStep(prompts, scheduling_);

  std::vector<Advance> advances;
  int tokens = 0;
  for (const scheduler::PrefillChunk& chunk : step.chunks) {
    Request& request = *ready[chunk.prompt];
    if (!std::exchange(request.began, true)) listener_.OnComputing(request.attempt);
    request.due_round = round_ + 1;
    if (chunk.rank != request.rank) {
      helper_leases_.push_back(ranks_[chunk.rank].pool.Reserve(chunk.tokens).value());
    }
    advances.push_back({request.attempt, chunk.end()});
    tokens += chunk.tokens;
  }
  PublishEvents();

  Unit unit = layout_.unit;
  if (step.micro_batches > 0) {
    unit.overlap = step.micro_batches == 2;
  } else if (layout_.auto_overlap) {
    unit.overlap &= scheduler::ShouldOverlap(tokens, unit.ranks);
  }
  const double began = events_.now();
  const UnitStepTime time =
      TimeUnitStep(unit, WorkOf(step, ready, unit.overlap), experts_.ForStep(began, tokens));
  totals_.Add(time);
  events_.At(began + time.step.total, [this, began, advances = std::move(advances)] {
    EndStep(advances);
    // Without a drafter, a GPU's next step was planned and queued as soon as this one had begun.
    const bool plans_ahead = layout_.unit.setup->hardware.gpu && layout_.unit.draft_tokens == 0;
    if (plans_ahead && BeginStep(began)) return;
    awake_ = false;
    Wake();
  });
  return true;
}

UnitWork SimulatedPrefill::WorkOf(const scheduler::PrefillStep& step,
                                  std::span<Request* const> ready, bool overlap) const {
  UnitWork work(std::max(step.micro_batches, 1), std::vector<StepWork>(ranks_.size()));
  // [micro_batches, prompts]: how much of a prompt its owner has sent to the relay ranks.
  std::vector relayed(work.size(), std::vector<int>(ready.size()));
  std::vector<std::vector<scheduler::TokenRun>> runs(ranks_.size());
  for (const scheduler::PrefillChunk& chunk : step.chunks) {
    const Request& request = *ready[chunk.prompt];
    StepWork& rank = work[chunk.micro_batch][chunk.rank];
    const double pairs = chunk.tokens * (chunk.start + chunk.tokens / 2.0);
    rank.context = (rank.context * rank.tokens + pairs) / (rank.tokens + chunk.tokens);
    rank.tokens += chunk.tokens;
    rank.sampled += chunk.end() == request.length ? 1 : 0;
    rank.read += chunk.end();
    rank.transferred += chunk.tokens;
    runs[chunk.rank].push_back({chunk.start, chunk.tokens});
    if (chunk.rank == request.rank) continue;
    StepWork& owner = work[chunk.micro_batch][request.rank];
    owner.context_sent +=
        chunk.start - std::exchange(relayed[chunk.micro_batch][chunk.prompt], chunk.end());
    owner.context_received += chunk.tokens;
    rank.context_sent += chunk.tokens;
    rank.context_received += chunk.end();
  }
  // A rank that splits its own step within a prompt reads that prompt's context twice.
  for (size_t rank = 0; overlap && work.size() == 1 && rank < runs.size(); ++rank) {
    int first = scheduler::FirstMicroBatchTokens(runs[rank]);
    for (const scheduler::TokenRun& run : runs[rank]) {
      if (first > 0 && first < run.tokens) work[0][rank].read += run.start + first;
      first -= run.tokens;
    }
  }
  return work;
}

void SimulatedPrefill::EndStep(std::span<const Advance> advances) {
  helper_leases_.clear();
  std::vector<const Request*> finished;
  for (const auto& [attempt, end] : advances) {
    Request* request = Find(attempt);
    if (request == nullptr) continue;
    request->computed = end;
    Rank& rank = ranks_[request->rank];
    const int full_pages = std::min(end / kPageTokens, static_cast<int>(request->tags.size()));
    for (int& i = request->cached_pages; i < full_pages; ++i) {
      const engine::PageId page = request->lease.pages()[i];
      if (!rank.pool.Cache(page, KeyOfTag(request->tags[i]))) continue;
      rank.gained.push_back(rank.tags[static_cast<size_t>(page)] =
                                static_cast<uint64_t>(request->tags[i]));
    }
    if (end == request->length) finished.push_back(request);
  }
  PublishEvents();
  for (const Request* request : finished) {
    listener_.OnFirstToken(request->attempt, request->hit_tokens);
    EndIfSent(*request);
  }
}

// The KV that is computed after SendKv leaves layer by layer, within its step.
void SimulatedPrefill::EndIfSent(const Request& request) {
  if (request.sends_kv && !request.backlog_sent) return;
  events_.At(std::max(events_.now(), request.backlog_sent.value_or(0)),
             [this, attempt = request.attempt] {
               if (Find(attempt) == nullptr) return;
               Cancel(attempt);
               listener_.OnPrefillDone(attempt);
             });
}

void SimulatedPrefill::PublishEvents() {
  for (int i = 0; i < std::ssize(ranks_); ++i) {
    Rank& rank = ranks_[i];
    if (rank.gained.empty() && rank.lost.empty()) continue;
    listener_.OnCacheChanged(i, rank.gained, rank.lost);
    rank.gained.clear();
    rank.lost.clear();
  }
}

}  // namespace tandem::planner
