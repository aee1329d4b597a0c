#pragma once

#include <memory>

#include "tandem/cluster/unit.pb.h"
#include "transport/ep/process_group.h"
#include "worker/channel.h"
#include "worker/options.h"

namespace tandem::worker {

// One rank's membership in a unit of several. A unit lives and dies as a whole: when it breaks up,
// each rank calls WorkerOptions::abandon with the first cause, whatever its other threads are
// doing.
class Membership {
 public:
  // The rendezvous: waits until all ranks have joined, and connects their process group. Rank 0
  // also becomes the leader. `options` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Membership>> Join(const WorkerOptions& options,
                                                          const std::string& pool);
  virtual ~Membership() = default;

  virtual const cluster::Roster& roster() const = 0;
  // The leader's numeric address.
  virtual const Address& leader() const = 0;
  virtual const Dialer& dialer() const = 0;
  virtual ep::ProcessGroup& process_group() = 0;

  // Call this once all ranks have loaded their weights. It shortens the collectives' timeout.
  virtual void BeginServing() = 0;
  // Call this once all ranks have agreed to leave. It stops the heartbeats, so that the exit of
  // another rank is not taken for a fault.
  virtual void EndServing() = 0;
  // Breaks the unit up, and tells the other ranks the cause.
  [[noreturn]] virtual void Fail(const absl::Status& cause) = 0;
};

// Such as "decode-3f2a91c0".
std::string NewWorkerId(const std::string& pool);

}  // namespace tandem::worker
