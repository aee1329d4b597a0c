#include "transport/kv/tickets.h"

#include <algorithm>
#include <utility>

#include "base/random.h"

namespace tandem::transport {

bool TicketTable::Expected::Commit(uint32_t part, int pages_in_parts) {
  if (const auto transfer = open.extract(part); !transfer.empty()) {
    const std::vector<int>& blocks = transfer.mapped();
    std::ranges::transform(written, blocks, written.begin(), std::plus());
    if (part != TransferId::kMain) awaited_pages -= std::ranges::max(blocks);
  }
  if (part == TransferId::kMain) {
    main_committed = true;
    awaited_pages += pages_in_parts;
  }
  return main_committed && awaited_pages <= 0;
}

absl::StatusOr<Arrival> TicketTable::Expected::Outcome() const {
  const CacheLayout& layout = grant->layout();
  // The drafter's groups are optional as a whole.
  bool drafter_begun = false;
  for (int group = layout.target_groups(); group < layout.size(); ++group) {
    drafter_begun |= std::ranges::count(accepted[group], true) > 0;
  }
  Arrival outcome = arrival;
  outcome.with_drafter = layout.has_drafter_groups();
  for (int group = 0; group < layout.size(); ++group) {
    outcome.bytes += written[group] * layout[group].block_bytes();
    if (first(group) + written[group] == grant->count(group)) continue;
    if (!layout[group].drafter || drafter_begun) {
      return DataLoss("the transfer ended without all of cache group {}", group);
    }
    outcome.with_drafter = false;
  }
  return outcome;
}

Ticket TicketTable::Issue(SequenceBlocks blocks, int skip_pages, OnArrival on_arrival) {
  TANDEM_CHECK(skip_pages >= 0 && skip_pages <= std::ssize(blocks.pages));
  const Ticket ticket{RandomBits()};
  const int groups = memory_.layout().size();
  Expected expected{.grant = std::make_shared<BlockGrant>(memory_, std::move(blocks)),
                    .skip_pages = skip_pages,
                    .on_arrival = std::move(on_arrival),
                    .written = std::vector<int>(groups)};
  for (int group = 0; group < groups; ++group) {
    expected.accepted.emplace_back(expected.grant->count(group));
  }
  const std::lock_guard lock(mutex_);
  entries_.insert_or_assign(ticket, std::move(expected));
  return ticket;
}

void TicketTable::Revoke(Ticket ticket) { Extract(ticket); }

std::shared_ptr<BlockGrant> TicketTable::Find(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(ticket);
  return found == entries_.end() ? nullptr : found->second.grant;
}

absl::StatusOr<std::shared_ptr<BlockGrant>> TicketTable::Accept(TransferId id,
                                                                const BlockRange& range) {
  const auto unexpected = [&] {
    return DataLoss("{} blocks from block {} of cache group {} were not expected", range.count,
                    range.first, range.group);
  };
  if (range.group < 0 || range.group >= memory_.layout().size() || range.count < 1 ||
      range.count > memory_.blocks(range.group)) {
    return unexpected();
  }
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id.ticket);
  if (found == entries_.end()) return std::shared_ptr<BlockGrant>();
  Expected& expected = found->second;
  if (range.first < expected.first(range.group) ||
      range.count > expected.grant->count(range.group) - range.first) {
    return unexpected();
  }
  std::vector<bool>& accepted = expected.accepted[range.group];
  for (int block = range.first; block < range.first + range.count; ++block) {
    if (accepted[block]) {
      return DataLoss("block {} of cache group {} was sent twice", block, range.group);
    }
    accepted[block] = true;
  }
  const auto transfer = expected.open.try_emplace(id.part, memory_.layout().size()).first;
  transfer->second[range.group] += range.count;
  return expected.grant;
}

bool TicketTable::Commit(TransferId id, int pages_in_parts, std::string_view link, double seconds) {
  {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(id.ticket);
    if (found == entries_.end()) return false;
    Expected& expected = found->second;
    expected.arrival.seconds += seconds;
    if (id.part == TransferId::kMain) expected.arrival.link = link;
    if (!expected.Commit(id.part, pages_in_parts)) return true;
  }
  const auto entry = Extract(id.ticket);
  if (entry.empty()) return false;
  const absl::StatusOr<Arrival> outcome = entry.mapped().Outcome();
  entry.mapped().on_arrival(outcome);
  return outcome.ok();
}

void TicketTable::Fail(Ticket ticket, const absl::Status& reason) {
  const auto entry = Extract(ticket);
  if (!entry.empty()) entry.mapped().on_arrival(reason);
}

TicketTable::Entries::node_type TicketTable::Extract(Ticket ticket) {
  // The grant is revoked under the lock, so that a second caller also waits until writes have
  // ended.
  const std::lock_guard lock(mutex_);
  auto entry = entries_.extract(ticket);
  if (!entry.empty()) entry.mapped().grant->Revoke();
  return entry;
}

}  // namespace tandem::transport
