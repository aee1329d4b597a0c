#include "tools/planner/simulation/decode_unit.h"

#include <utility>

#include "base/status.h"
#include "base/token.h"

namespace tandem::planner {

SimulatedDecode::SimulatedDecode(const PoolLayout& layout, const Conditions& conditions,
                                 EventQueue& events, DecodeListener& listener)
    : layout_(layout),
      events_(events),
      listener_(listener),
      experts_(layout.unit, conditions),
      random_(std::mt19937_64(conditions.seed)()),
      ranks_(layout.unit.dp_size()),
      work_(1, std::vector<StepWork>(ranks_.size())) {}

void SimulatedDecode::Add(const Sequence& sequence) {
  std::deque<Sequence>& waiting = ranks_[sequence.rank].waiting;
  // A resumed answer goes ahead of new ones.
  waiting.insert(
      sequence.resumed > 0 ? std::ranges::find(waiting, 0, &Sequence::resumed) : waiting.end(),
      sequence);
  rank_of_[sequence.attempt] = sequence.rank;
  Wake();
}

void SimulatedDecode::OnFirstToken(uint64_t attempt) {
  if (Running* sequence = Find(attempt)) sequence->has_first_token = true;
  Wake();
}

void SimulatedDecode::OnKvArrived(uint64_t attempt) {
  Running* sequence = Find(attempt);
  if (sequence == nullptr) return;
  sequence->has_kv = true;
  ranks_[sequence->rank].received += sequence->length;
  Wake();
}

void SimulatedDecode::Cancel(uint64_t attempt) {
  if (const Running* sequence = Find(attempt)) ranks_[sequence->rank].used_pages -= sequence->pages;
  const auto entry = rank_of_.extract(attempt);
  if (entry.empty()) return;
  Rank& rank = ranks_[entry.mapped()];
  const auto is_it = [&](const Sequence& each) { return each.attempt == attempt; };
  std::erase_if(rank.waiting, is_it);
  if (std::erase_if(rank.running, is_it) > 0) rank.preempted = false;
  Wake();
}

RankReport SimulatedDecode::ReportOf(int rank) const {
  const Rank& of = ranks_[rank];
  return {of.used_pages, static_cast<int>(of.running.size()), static_cast<int>(of.waiting.size())};
}

SimulatedDecode::Running* SimulatedDecode::Find(uint64_t attempt) {
  const auto rank = rank_of_.find(attempt);
  if (rank == rank_of_.end()) return nullptr;
  std::vector<Running>& running = ranks_[rank->second].running;
  const auto found = std::ranges::find(running, attempt, &Running::attempt);
  return found == running.end() ? nullptr : &*found;
}

void SimulatedDecode::Wake() {
  if (std::exchange(awake_, true)) return;
  events_.At(events_.now(), [this] { awake_ = BeginStep(); });
}

std::span<const scheduler::RunningRequest> SimulatedDecode::Summaries(const Rank& rank) {
  summaries_.clear();
  for (const Running& each : rank.running) {
    summaries_.push_back({each.NextLength(), each.length + each.tokens, each.pages,
                          each.has_first_token && each.has_kv});
  }
  return summaries_;
}

void SimulatedDecode::Admit(Rank& rank) {
  while (!rank.waiting.empty()) {
    const Sequence& next = rank.waiting.front();
    const std::optional<int> tokens = scheduler::AdmitToDecode(
        {next.length, next.resumed, next.length + next.tokens}, Summaries(rank),
        {layout_.kv_pages - rank.used_pages, layout_.batch, rank.preempted});
    if (!tokens) return;
    Running& admitted = rank.running.emplace_back(Running{next});
    rank.waiting.pop_front();
    rank.used_pages += admitted.pages = PagesFor(*tokens);
    // Prefill has drafted for its first step.
    admitted.drafts = std::min(layout_.unit.draft_tokens, admitted.tokens - 1);
    if (admitted.has_kv) rank.received += admitted.length;
    listener_.OnReserved(admitted.attempt);
  }
}

StepWork SimulatedDecode::Schedule(Rank& rank) {
  rank.drafting = false;
  if (!rank.waiting.empty()) Admit(rank);
  if (rank.running.empty()) return {};
  scheduler::NextDecodeBatch(Summaries(rank), layout_.kv_pages - rank.used_pages, batch_);
  while (std::ssize(rank.running) > batch_.keep) {
    const Running youngest = rank.running.back();
    Cancel(youngest.attempt);
    rank.preempted = true;
    listener_.OnDecodeEnded(youngest.attempt, youngest.generated, /*preempted=*/true);
  }
  if (batch_.run.empty()) return {};
  StepWork work{.transferred = std::exchange(rank.received, 0)};
  for (const int index : batch_.run) {
    Running& sequence = rank.running[index];
    const int length = sequence.NextLength();
    const int missing = std::max(0, PagesFor(length) - sequence.pages);
    sequence.pages += missing;
    rank.used_pages += missing;
    sequence.in_step = true;
    work.tokens += 1 + sequence.drafts;
    work.context += (1.0 + sequence.drafts) * length;
    work.read += length;
  }
  work.context /= work.tokens;
  work.sampled = work.tokens;
  rank.drafting =
      layout_.unit.draft_tokens > 0 &&
      (!layout_.auto_drafts || rank.speculation.ShouldDraft(static_cast<int>(batch_.run.size())));
  return work;
}

bool SimulatedDecode::BeginStep() {
  double tokens = 0;
  for (size_t i = 0; i < ranks_.size(); ++i) tokens += (work_[0][i] = Schedule(ranks_[i])).tokens;
  if (tokens == 0) return false;
  Unit unit = layout_.unit;
  if (std::ranges::none_of(ranks_, &Rank::drafting)) unit.draft_tokens = 0;
  // With one token on each rank, there is nothing to split.
  unit.overlap &= std::ranges::max(work_[0], {}, &StepWork::tokens).tokens >= 2;
  const bool chooses = unit.overlap && layout_.auto_overlap;
  scheduler::OverlapPolicy::Choice choice;
  if (chooses) {
    choice = overlap_.Choose(static_cast<int>(tokens));
    unit.overlap = choice.micro_batches == 2;
  }
  const UnitStepTime time = TimeUnitStep(unit, work_, experts_.ForStep(events_.now(), tokens));
  if (chooses) overlap_.Record(static_cast<int>(tokens), choice.micro_batches, time.step.total);
  events_.At(events_.now() + time.step.total, [this, time, is_trial = choice.is_trial] {
    totals_.Add(time);
    for (Rank& rank : ranks_) {
      if (!rank.running.empty()) EndStep(rank, time.step.total, is_trial);
    }
    awake_ = false;
    Wake();
  });
  return true;
}

void SimulatedDecode::EndStep(Rank& rank, double seconds, bool is_trial) {
  const auto threshold = static_cast<uint32_t>(
      layout_.unit.setup->hardware.assume.acceptance.value * std::minstd_rand::max());
  scheduler::SpeculationPolicy::Step step{
      .drafted = rank.drafting, .seconds = seconds, .is_typical = !is_trial};
  std::vector<std::pair<uint64_t, int>> ended;
  for (Running& sequence : rank.running) {
    if (!std::exchange(sequence.in_step, false)) continue;
    int accepted = 0;
    while (accepted < sequence.drafts && random_() <= threshold) ++accepted;
    sequence.generated += 1 + accepted;
    const int left = sequence.tokens - sequence.generated;
    sequence.drafts = rank.drafting ? std::min(layout_.unit.draft_tokens, left - 1) : 0;
    if (left == 0) ended.emplace_back(sequence.attempt, sequence.generated);
    ++step.sequences;
    step.accepted += accepted;
  }
  if (step.sequences == 0) return;
  totals_.tokens += step.sequences + step.accepted;
  totals_.sequence_seconds += step.sequences * seconds;
  if (layout_.auto_drafts) rank.speculation.Record(step);
  for (const auto& [attempt, tokens] : ended) {
    Cancel(attempt);
    listener_.OnDecodeEnded(attempt, tokens, /*preempted=*/false);
  }
}

}  // namespace tandem::planner
