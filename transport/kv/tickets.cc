#include "transport/tickets.h"

#include <algorithm>
#include <utility>

#include "base/random.h"

namespace tandem::transport {

Ticket TicketTable::Issue(std::vector<int> pages, int skip_pages, OnArrival on_arrival) {
  TANDEM_CHECK(skip_pages >= 0 && skip_pages <= std::ssize(pages));
  const Ticket ticket{RandomBits()};
  const std::lock_guard lock(mutex_);
  entries_[ticket] = {.grant = std::make_shared<PageGrant>(memory_, std::move(pages)),
                      .skip_pages = skip_pages,
                      .next_page = std::vector<int>(memory_.layers, skip_pages),
                      .on_arrival = std::move(on_arrival)};
  return ticket;
}

void TicketTable::Revoke(Ticket ticket) { Withdraw(ticket); }

std::shared_ptr<PageGrant> TicketTable::Find(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(ticket);
  return found == entries_.end() ? nullptr : found->second.grant;
}

absl::StatusOr<std::shared_ptr<PageGrant>> TicketTable::Accept(Ticket ticket, const PageRun& run) {
  const auto unexpected = [&] {
    return DataLoss("{} pages from page {} of layer {} were not expected", run.count, run.first,
                    run.layer);
  };
  if (run.layer < 0 || run.layer >= memory_.layers || run.count < 1 ||
      run.count * memory_.page_bytes > memory_.layer_bytes()) {
    return unexpected();
  }
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(ticket);
  if (found == entries_.end()) return std::shared_ptr<PageGrant>();
  Expected& expected = found->second;
  int& next = expected.next_page[run.layer];
  if (run.first != next || run.count > expected.grant->size() - next) return unexpected();
  if (expected.bytes == 0) expected.since_first_page = {};
  expected.bytes += run.count * memory_.page_bytes;
  next += run.count;
  return expected.grant;
}

bool TicketTable::Commit(Ticket ticket, std::string_view link) {
  const auto entry = Withdraw(ticket);
  if (entry.empty()) return false;
  const Expected& expected = entry.mapped();
  const std::vector<int>& next = expected.next_page;
  const auto rest =
      std::ranges::find_if(next, [&](int page) { return page != expected.grant->size(); });
  const int layers = static_cast<int>(rest - next.begin());
  if (layers == 0 ||
      std::any_of(rest, next.end(), [&](int page) { return page != expected.skip_pages; })) {
    expected.on_arrival(DataLoss("the transfer ended without all of layer {}", layers));
    return false;
  }
  expected.on_arrival(
      Arrival{std::string(link), layers, expected.bytes, expected.since_first_page.seconds()});
  return true;
}

void TicketTable::Fail(Ticket ticket, const absl::Status& reason) {
  const auto entry = Withdraw(ticket);
  if (!entry.empty()) entry.mapped().on_arrival(reason);
}

TicketTable::Entries::node_type TicketTable::Withdraw(Ticket ticket) {
  // Revoking under the lock makes a second caller wait until the pages are safe too.
  const std::lock_guard lock(mutex_);
  auto entry = entries_.extract(ticket);
  if (!entry.empty()) entry.mapped().grant->Revoke();
  return entry;
}

}  // namespace tandem::transport
