#include "server/lifecycle/kv_index.h"

#include <algorithm>
#include <utility>

namespace tandem::server {

void KvIndex::AddWorker(WorkerKey key, const cluster::Hello& hello) {
  if (hello.pool() != cluster::POOL_PREFILL) return;
  Unit unit{key, hello.prefix_cache()};
  while (std::ssize(unit.rank_ids) < hello.ranks()) unit.rank_ids.push_back(NewRankId());
  units_.insert(std::ranges::lower_bound(units_, key, {}, &Unit::key), std::move(unit));
}

int KvIndex::NewRankId() {
  if (free_rank_ids_.empty()) return rank_id_count_++;
  const int id = free_rank_ids_.back();
  free_rank_ids_.pop_back();
  return id;
}

void KvIndex::RemoveWorker(WorkerKey key) {
  const Unit* unit = Find(key);
  if (unit == nullptr) return;
  index_.RemoveRanks(unit->rank_ids);
  free_rank_ids_.insert(free_rank_ids_.end(), unit->rank_ids.begin(), unit->rank_ids.end());
  units_.erase(units_.begin() + (unit - units_.data()));
}

const KvIndex::Unit* KvIndex::Find(WorkerKey key) const {
  const auto found = std::ranges::lower_bound(units_, key, {}, &Unit::key);
  return found != units_.end() && found->key == key ? &*found : nullptr;
}

void KvIndex::ApplyEvents(WorkerKey key, const cluster::KvEvents& events) {
  const Unit* unit = Find(key);
  if (unit == nullptr || events.rank() < 0 || events.rank() >= std::ssize(unit->rank_ids)) return;
  const int rank_id = unit->rank_ids[events.rank()];
  for (const uint64_t tag : events.gained()) index_.Add(rank_id, PageTag{tag});
  for (const uint64_t tag : events.lost()) index_.Remove(rank_id, PageTag{tag});
}

void KvIndex::AddInFlight(const Placement& placement, Demand demand) {
  const Unit* unit = Find(placement.worker);
  TANDEM_CHECK(unit != nullptr);
  std::vector<PageTag>& tags = demand.tags;
  // A worker without a prefix cache still computes a prompt only once for all of its choices.
  if (!unit->has_prefix_cache) {
    tags.erase(tags.begin(), tags.end() - (demand.has_group_tag ? 1 : 0));
  }
  if (tags.empty()) return;
  const int rank_id = unit->rank_ids[placement.rank];
  for (const PageTag tag : tags) index_.Add(rank_id, tag);
  in_flight_[placement.id] = {placement.worker, rank_id, std::move(tags)};
}

void KvIndex::RemoveInFlight(PlacementId id) {
  const auto entry = in_flight_.extract(id);
  // If the worker has left, its rank's number may now belong to another rank.
  if (entry.empty() || Find(entry.mapped().worker) == nullptr) return;
  for (const PageTag tag : entry.mapped().tags) index_.Remove(entry.mapped().rank_id, tag);
}

PrefixMatch KvIndex::Match(std::span<const PageTag> tags) const {
  PrefixMatch match{this};
  if (tags.empty()) return match;
  match.pages.resize(rank_id_count_);
  index_.Match(tags, match.pages);
  return match;
}

bool KvIndex::IsShared(WorkerKey worker, int rank, PageTag tag) const {
  // The rank's cache counts a page once, and so does each prompt in flight.
  return index_.Count(Find(worker)->rank_ids[rank], tag) > 1;
}

}  // namespace tandem::server
