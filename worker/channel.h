#pragma once

#include <grpcpp/channel.h>

#include <memory>
#include <string>

#include "access/grpc.h"
#include "base/address.h"
#include "base/status.h"

namespace tandem::worker {

// Calls a router or a unit's leader with this worker's credentials.
class Dialer {
 public:
  static Dialer ForRouters(const access::Credentials& credentials);
  // A leader serves TLS only if the ranks have certificates. `name` is the host of --leader.
  static Dialer ForLeader(access::Credentials credentials, std::string name);

  // The same, for a router that was found under `name`, which its certificate must hold.
  Dialer Named(const std::string& name) const;
  bool for_leader() const { return for_leader_; }

  // A connection of its own to a numeric address.
  std::shared_ptr<grpc::Channel> Open(const Address& address) const;
  // Why a call failed, in words for the operator.
  std::string Explain(const absl::Status& failure) const;

 private:
  access::ClientCredentials credentials_;
  bool for_leader_ = false;
};

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(Message(status))};
}

}  // namespace tandem::worker
