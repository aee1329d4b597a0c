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
    if (batch->QueryInterceptionHookPoint(
            grpc::experimental::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
      Hold();
    }
    batch->Proceed();
  }

 private:
  void Hold() {
    // Such as "ipv4:127.0.0.1:5" or "ipv6:%5B::1%5D:5".
    const std::string uri = call_.server_context()->peer();
    const absl::StatusOr<Address> peer = Address::Parse(
        absl::StrReplaceAll(uri.substr(uri.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}}));
    if (!peer.ok() || call_.method() == nullptr) return;
    const bool ours = std::string_view(call_.method()).starts_with("/tandem.");
    hold_ =
        table_.Hold(*peer, ours ? ConnectionTable::Use::kRequest : ConnectionTable::Use::kWatch);
  }

  grpc::experimental::ServerRpcInfo& call_;
  ConnectionTable& table_;
  std::shared_ptr<void> hold_;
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

void TrackCalls(grpc::ServerBuilder& builder, ConnectionTable& table) {
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<CallTrackerFactory>(table));
  builder.experimental().SetInterceptorCreators(std::move(factories));
}

}  // namespace tandem::server
