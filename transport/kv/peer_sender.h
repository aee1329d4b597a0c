#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "transport/kv/link.h"

namespace tandem::transport {

// Called at most once, on a link's thread, and with OK only when the receiver has all of the
// transfer's own blocks. Cancelled means that one end gave the transfer up. It must not block.
using OnSent = std::function<void(absl::Status)>;

// What a Transfer shares with the thread that sends it.
struct TransferState {
  TransferId id;
  BlockGrant grant;
  OnSent on_sent;
  // How many of the pages that the receiver expects are left to other transfers. It is final when
  // the transfer ends.
  int pages_in_parts = 0;
};

// A link that has failed is tried first again after this many transfers over other links.
inline constexpr int kTransfersPerFallback = 1000;

// An endpoint that accepted a connection but then failed before its first transfer was complete.
struct Fallback {
  Endpoint failed;
  // How many transfers the receiver's other endpoints have completed since.
  int transfers = 0;
};

// Sends transfers to one receiver, over the best link that works. Each has a thread of its own, so
// that a slow receiver delays no other. It closes for good when its connection breaks or has long
// been idle. Thread-safe.
class PeerSender {
 public:
  // It tries the failed endpoints of `fallbacks` last, until the newest of those has counted
  // kTransfersPerFallback. A simulation does without the thread, and calls Work itself.
  PeerSender(KvMemory memory, Links links, const Target& receiver,
             const std::vector<Fallback>& fallbacks, bool threaded);
  ~PeerSender();

  const std::vector<Endpoint>& endpoints() const { return endpoints_; }
  // A receiver that has restarted at the same address has a new secret, and needs a new PeerSender.
  bool Reaches(const Target& target) const {
    return target.endpoints == endpoints_ && target.secret == secret_;
  }
  bool closed();
  // Once it is closed: the endpoint that connected, but broke before it had completed a transfer.
  std::optional<Endpoint> failed_endpoint();
  // Once it is closed: the new value for Fallback::transfers.
  int completed_transfers() const { return completed_transfers_; }

  // Returns false if it is closed. Send and End are for transfers that were added. They only queue
  // work, which is done in order.
  bool Add(const std::shared_ptr<TransferState>& transfer);
  void Send(const std::shared_ptr<TransferState>& transfer, const BlockRange& range);
  // Commits the transfer, or aborts it if its grant is revoked by then.
  void End(const std::shared_ptr<TransferState>& transfer);

  // Does the oldest piece of queued work. Returns false if there is none.
  bool Work();

 private:
  struct Job {
    enum class Kind { kEnsureConnected, kSend, kEnd };
    Kind kind;
    std::shared_ptr<TransferState> transfer;
    BlockRange range;
    // On a GPU, the range is written once this fence has passed. Waiting for the latest fence
    // instead would wait for the next step, which is queued by then.
    uint64_t fence = 0;
  };

  void Enqueue(Job job);
  void Run(const std::stop_token& stop);
  // Returns false, and takes no more transfers, if it is stopped or has long been idle.
  bool AwaitWork(const std::stop_token& stop);
  // Fails all open transfers with `reason`.
  void Close(const absl::Status& reason);
  absl::Status Execute(const Job& job);
  absl::Status Connect();
  absl::Status Finish(const std::shared_ptr<TransferState>& transfer);

  const KvMemory memory_;
  const Links links_;
  const std::vector<Endpoint> endpoints_;
  const std::string secret_;
  // Ends a wait for a new connection, which the destructor cannot interrupt yet.
  std::stop_source closing_;

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Job> jobs_;
  // Oldest first, which is about the order in which they end.
  std::deque<std::shared_ptr<TransferState>> open_;
  bool closed_ = false;
  // Only the sending thread sets this, under the lock.
  std::unique_ptr<Connection> connection_;
  // The connection's endpoint, until a transfer over it has completed.
  std::optional<Endpoint> unproven_;

  // Only the sending thread uses the rest. These are the endpoints in the order in which it tries
  // them.
  std::vector<Endpoint> connect_order_;
  int completed_transfers_ = 0;
  std::string last_logged_link_;
  std::jthread thread_;
};

}  // namespace tandem::transport
