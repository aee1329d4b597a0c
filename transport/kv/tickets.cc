#include "transport/kv/tickets.h"

#include <utility>

#include "base/random.h"

namespace tandem::transport {
namespace {

// The drafter's groups are optional as a whole.
absl::Status CheckComplete(const TransferProgress& progress, const CacheLayout& layout) {
  bool drafter_begun = false;
  for (int group = layout.target_groups(); group < layout.size(); ++group) {
    drafter_begun |= progress.begun(group);
  }
  if (progress.first_incomplete() >= (drafter_begun ? layout.size() : layout.target_groups())) {
    return absl::OkStatus();
  }
  return DataLoss("the transfer ended without all of cache group {}", progress.first_incomplete());
}

}  // namespace

Ticket TicketTable::Issue(SequenceBlocks blocks, int skip_pages, OnArrival on_arrival) {
  TANDEM_CHECK(skip_pages >= 0 && skip_pages <= std::ssize(blocks.pages));
  const Ticket ticket{RandomBits()};
  auto grant = std::make_shared<BlockGrant>(memory_, std::move(blocks));
  TransferProgress progress(*grant, skip_pages);
  const std::lock_guard lock(mutex_);
  entries_.insert_or_assign(ticket,
                            Expected{std::move(grant), std::move(progress), std::move(on_arrival)});
  return ticket;
}

void TicketTable::Revoke(Ticket ticket) { Extract(ticket); }

std::shared_ptr<BlockGrant> TicketTable::Find(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(ticket);
  return found == entries_.end() ? nullptr : found->second.grant;
}

absl::StatusOr<std::shared_ptr<BlockGrant>> TicketTable::Accept(Ticket ticket,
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
  const auto found = entries_.find(ticket);
  if (found == entries_.end()) return std::shared_ptr<BlockGrant>();
  Expected& expected = found->second;
  if (range.first != expected.progress.next(range.group) ||
      range.count > expected.progress.remaining(range.group)) {
    return unexpected();
  }
  expected.bytes += range.count * memory_.layout()[range.group].block_bytes();
  expected.progress.Advance(range);
  return expected.grant;
}

bool TicketTable::Commit(Ticket ticket, std::string_view link, double seconds) {
  const auto entry = Extract(ticket);
  if (entry.empty()) return false;
  const Expected& expected = entry.mapped();
  const CacheLayout& layout = memory_.layout();
  if (const absl::Status status = CheckComplete(expected.progress, layout); !status.ok()) {
    expected.on_arrival(status);
    return false;
  }
  const bool with_drafter =
      layout.has_drafter_groups() && expected.progress.first_incomplete() == layout.size();
  expected.on_arrival(Arrival{std::string(link), with_drafter, expected.bytes, seconds});
  return true;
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
