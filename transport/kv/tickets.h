// The transfers that a receiver expects, and how far each has come.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/status.h"
#include "transport/kv/blocks.h"

namespace tandem::transport {

// Names a reservation to its receiver. It is random, so that only a sender who was given it can
// write the reserved blocks.
enum class Ticket : uint64_t {};

// Names one of the transfers to a ticket. Each ticket has one main transfer. With context
// parallelism, that one leaves runs of pages to other senders, and each run is a part.
struct TransferId {
  static constexpr uint32_t kMain = 0;
  static constexpr int kPartBits = 24;

  Ticket ticket{};
  // For a part, this is its first page plus 1.
  uint32_t part = kMain;

  auto operator<=>(const TransferId&) const = default;
};

// All transfers to a ticket have finished. Every cache group of the target model has arrived whole.
struct Arrival {
  // The main transfer's.
  std::string link;
  // Whether the receiver has drafter groups and they arrived too. If not, they were not written.
  bool with_drafter = false;
  uint64_t bytes = 0;
  // How long the links worked on it, summed over its transfers. The waits for a sender to compute
  // more KV are left out.
  double seconds = 0;
};

// Called at most once, on a link's thread. It must not block.
using OnArrival = std::function<void(absl::StatusOr<Arrival>)>;

// Thread-safe.
class TicketTable {
 public:
  explicit TicketTable(KvMemory memory) : memory_(std::move(memory)) {}

  const KvMemory& memory() const { return memory_; }

  // Expects all of `blocks` except the first `skip_pages` pages.
  Ticket Issue(SequenceBlocks blocks, int skip_pages, OnArrival on_arrival);
  // Once this returns, nothing is written to the ticket's blocks.
  void Revoke(Ticket ticket);

  // The rest is for links. Find and Accept return null if the ticket is not valid.
  std::shared_ptr<BlockGrant> Find(Ticket ticket);
  // Notes that `range` is about to be written. Returns DataLoss if the ticket does not expect one
  // of its blocks or has had it already, or if no ticket could have the range.
  absl::StatusOr<std::shared_ptr<BlockGrant>> Accept(TransferId id, const BlockRange& range);
  // Ends a transfer whose accepted ranges have all been written. The main transfer says how many
  // expected pages it has left to parts. Once it and those parts have ended, the ticket must have
  // all of the target model's groups, and either all or none of the drafter's. Returns false if it
  // has not, or if the ticket is not valid. `link` and `seconds` are for Arrival.
  bool Commit(TransferId id, int pages_in_parts, std::string_view link, double seconds = 0);
  void Fail(Ticket ticket, const absl::Status& reason);

 private:
  struct Expected {
    // Adds a transfer's blocks to `written`, and returns whether it was the ticket's last transfer.
    bool Commit(uint32_t part, int pages_in_parts);
    absl::StatusOr<Arrival> Outcome() const;
    // The index of the first block that is expected in `group`.
    int first(int group) const { return grant->layout()[group].paged() ? skip_pages : 0; }

    std::shared_ptr<BlockGrant> grant;
    int skip_pages = 0;
    OnArrival on_arrival;
    // [groups][blocks]: whether a transfer has announced the block.
    std::vector<std::vector<bool>> accepted;
    // For each transfer that is still open: how many blocks it has announced in each group.
    std::map<uint32_t, std::vector<int>> open;
    // [groups]: how many blocks the committed transfers have written.
    std::vector<int> written;
    bool main_committed = false;
    // The pages that the main transfer has left to parts, less those that parts have committed.
    int64_t awaited_pages = 0;
    Arrival arrival;
  };
  using Entries = std::unordered_map<Ticket, Expected>;

  // Revokes the ticket and returns its entry, if it has one.
  Entries::node_type Extract(Ticket ticket);

  const KvMemory memory_;
  std::mutex mutex_;
  Entries entries_;
};

}  // namespace tandem::transport
