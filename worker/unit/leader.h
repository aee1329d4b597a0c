#pragma once

#include <memory>

#include "base/address.h"
#include "worker/options.h"
#include "worker/unit/member_list.h"

namespace tandem::worker {

// The server that unit.proto describes, which rank 0 runs beside its work as a rank. It keeps the
// unit's member list, and relays between the routers and the ranks.
class Leader {
 public:
  // `address` is numeric. It connects to the routers once all ranks have loaded their weights.
  static absl::StatusOr<std::unique_ptr<Leader>> Start(const Address& address,
                                                       std::unique_ptr<MemberList> members,
                                                       const WorkerOptions& options);
  // Waits briefly for the ranks to leave, and for the routers to read their last messages.
  virtual ~Leader() = default;
};

}  // namespace tandem::worker
