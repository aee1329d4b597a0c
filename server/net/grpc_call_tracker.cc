#include "server/net/grpc_call_tracker.h"

#include <absl/strings/str_replace.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_interceptor.h>

namespace tandem::server {
namespace {

class CallTracker final : public grpc::experimental::Interceptor {
 public:
  CallTracker(grpc::experimental::ServerRpcInfo& call, ConnectionTable& table)
      : call_(call), table_(table) {}

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    using Hook = grpc::experimental::InterceptionHookPoints;
    const auto at = [&](Hook hook) { return batch->QueryInterceptionHookPoint(hook); };
    if (!held_) {
      if (at(Hook::POST_RECV_MESSAGE) || (at(Hook::POST_RECV_INITIAL_METADATA) && !ours())) Hold();
    } else if (at(Hook::PRE_SEND_MESSAGE) || at(Hook::PRE_SEND_STATUS)) {
      lease_->SetWriting(true);
    } else if (at(Hook::POST_SEND_MESSAGE)) {
      lease_->SetWriting(false);
    }
    batch->Proceed();
  }

 private:
  bool ours() const {
    return call_.method() != nullptr && std::string_view(call_.method()).starts_with("/tandem.");
  }

  void Hold() {
    const absl::StatusOr<Address> peer = PeerAddress(*call_.server_context());
    if (!peer.ok() || call_.method() == nullptr) return;
    lease_ =
        table_.Hold(*peer, ours() ? ConnectionTable::Use::kRequest : ConnectionTable::Use::kWatch);
    held_ = true;
  }

  grpc::experimental::ServerRpcInfo& call_;
  ConnectionTable& table_;
  std::unique_ptr<ConnectionTable::Lease> lease_;
  // Publishes `lease_`, since a call's reads and writes may run on different threads.
  std::atomic<bool> held_ = false;
};

class CallTrackerFactory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit CallTrackerFactory(ConnectionTable& table) : table_(table) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    return new CallTracker(*call, table_);
  }

 private:
  ConnectionTable& table_;
};

}  // namespace

absl::StatusOr<Address> PeerAddress(const grpc::ServerContextBase& context) {
  // Such as "ipv4:127.0.0.1:5" or "ipv6:%5B::1%5D:5".
  const std::string uri = context.peer();
  return Address::Parse(
      absl::StrReplaceAll(uri.substr(uri.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}}));
}

void TrackCalls(grpc::ServerBuilder& builder, ConnectionTable& table) {
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<CallTrackerFactory>(table));
  builder.experimental().SetInterceptorCreators(std::move(factories));
}

}  // namespace tandem::server
