// The transfers that a receiver expects, and how far each has come.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/status.h"
#include "transport/kv/blocks.h"

namespace tandem::transport {

// Names a reservation to its receiver. It is random, so that only a sender who was given it can
// write the reserved blocks.
enum class Ticket : uint64_t {};

// A finished transfer. Every cache group of the target model has arrived whole.
struct Arrival {
  std::string link;
  // Whether the receiver has drafter groups and they arrived too. If not, they were not written.
  bool with_drafter = false;
  uint64_t bytes = 0;
  // How long the link worked on it. The waits for the sender to compute more KV are left out.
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
  // Notes that `range` is about to be written. Each group's ranges must come in order and without
  // gaps. Returns DataLoss for a range that does not, or that no ticket could have.
  absl::StatusOr<std::shared_ptr<BlockGrant>> Accept(Ticket ticket, const BlockRange& range);
  // Ends a transfer whose accepted ranges have all been written. Returns whether it is complete,
  // which takes all of the target model's groups, and either all or none of the drafter's.
  // `seconds` is for Arrival.
  bool Commit(Ticket ticket, std::string_view link, double seconds = 0);
  void Fail(Ticket ticket, const absl::Status& reason);

 private:
  struct Expected {
    std::shared_ptr<BlockGrant> grant;
    TransferProgress progress;
    OnArrival on_arrival;
    uint64_t bytes = 0;
  };
  using Entries = std::unordered_map<Ticket, Expected>;

  // Revokes the ticket and returns its entry, if it has one.
  Entries::node_type Extract(Ticket ticket);

  const KvMemory memory_;
  std::mutex mutex_;
  Entries entries_;
};

}  // namespace tandem::transport
