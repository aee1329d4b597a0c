#pragma once

#include <optional>
#include <string>
#include <utility>

#include "base/model_identity.h"
#include "base/status.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::server {

// The one model that a router serves for its whole life. The router's own files fix as much of it
// as they can, and the first worker fixes the rest. It is kept when all workers have left, so no
// answer is ever resumed with other weights. Not thread-safe.
class ModelPin {
 public:
  explicit ModelPin(ModelIdentity own) : own_(std::move(own)) {}

  // Returns FailedPrecondition, with what differs and what to do, if the worker has another model.
  // The first worker that passes is remembered, so call this after all other checks of a worker.
  absl::Status Admit(const cluster::Hello& hello);

  // The `system_fingerprint` of replies, such as "fp_3b1f09c27d5e8a40". It is empty until a worker
  // has been admitted, and never changes after that.
  std::string fingerprint() const { return fingerprint_; }

 private:
  absl::Status CheckAgainstOwnFiles(const cluster::Hello& hello) const;
  absl::Status CheckAgainstFirstWorker(const cluster::Hello& hello) const;
  absl::Status OtherModel(const cluster::Hello& hello, std::string_view difference) const;

  ModelIdentity own_;
  std::optional<cluster::Hello> first_;
  std::string fingerprint_;
};

}  // namespace tandem::server
