// Copies weights from one rank's memory to another's, over a TCP connection for each copy. It is
// independent of the process group, so a copy neither waits for a step nor holds one up, and a copy
// that fails harms nothing else.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

#include "base/staging.h"
#include "base/status.h"
#include "transport/gate.h"
#include "transport/kv/stream.h"

namespace tandem::ep {

// The pieces of device memory that make up some weights.
using WeightPieces = std::vector<std::span<std::byte>>;

size_t TotalBytes(const WeightPieces& pieces);

// One end of copies, for one thread.
class WeightCopier {
 public:
  // `staging` is null if the host can address the device's memory. A copy fails if the other end
  // does nothing for `timeout`.
  static absl::StatusOr<WeightCopier> Open(StagingAllocator* staging,
                                           std::chrono::milliseconds timeout);

  // Overwrites `pieces` with the weights that the server has under `key`. Their sizes and checksum
  // must match. After an error, or a stop request, the pieces may hold anything.
  absl::Status Fetch(const transport::GateAddress& server, uint64_t key, const WeightPieces& pieces,
                     const std::stop_token& stop);
  // Answers a Fetch.
  absl::Status Send(transport::Stream& stream, const WeightPieces& pieces);

 private:
  explicit WeightCopier(std::chrono::milliseconds timeout) : timeout_(timeout) {}

  // Returns the checksum of the bytes.
  absl::StatusOr<uint64_t> MovePieces(transport::Stream& stream, transport::Direction direction,
                                      const WeightPieces& pieces);
  absl::Status MoveNumber(transport::Stream& stream, transport::Direction direction,
                          uint64_t& number) const;

  std::chrono::milliseconds timeout_;
  std::unique_ptr<StagingBuffer> staging_;
};

// Sends weights to callers that prove its secret, one caller after another, on a thread of its own.
class WeightServer {
 public:
  // Returns no pieces for a key that this rank does not hold. It is called on the server's thread.
  // The pieces must not change while the caller still waits for them.
  using Find = std::function<WeightPieces(uint64_t key)>;

  static absl::StatusOr<std::unique_ptr<WeightServer>> Listen(const std::string& host,
                                                              WeightCopier copier, Find find);

  // Only the unit's ranks may learn its secret.
  const transport::GateAddress& address() const { return address_; }

 private:
  struct Caller {
    transport::Descriptor socket;
    uint64_t key = 0;
  };

  WeightServer(WeightCopier copier, Find find)
      : copier_(std::move(copier)), find_(std::move(find)) {}

  void Run(const std::stop_token& stop);

  WeightCopier copier_;
  const Find find_;
  transport::GateAddress address_;
  std::mutex mutex_;
  std::condition_variable_any called_;
  std::deque<Caller> callers_;
  // These two have threads, so they are destroyed first.
  std::unique_ptr<transport::Lobby> gate_;
  std::jthread thread_;
};

}  // namespace tandem::ep
