#pragma once

#include <memory>
#include <vector>

#include "worker/outbox.h"

namespace tandem::worker {

// The routers that a worker has joined, and the worker's side of the drain in worker.proto. Not
// thread-safe.
class JoinedRouters {
 public:
  void Add(const std::shared_ptr<Outbox>& router);
  void Remove(const std::shared_ptr<Outbox>& router);

  // Tells all routers, also those that are added later. Returns false if it has begun already.
  bool BeginDrain();
  void OnRelease(const std::shared_ptr<Outbox>& router);
  // Whether the worker drains, and every router has released it or gone. It then stays true, and
  // the worker must turn new attempts away.
  bool released() const { return draining_ && holding_.empty(); }

  // Oldest first.
  const std::vector<std::shared_ptr<Outbox>>& all() const { return all_; }

 private:
  std::vector<std::shared_ptr<Outbox>> all_;
  // Those that have not released the worker.
  std::vector<std::shared_ptr<Outbox>> holding_;
  bool draining_ = false;
};

}  // namespace tandem::worker
