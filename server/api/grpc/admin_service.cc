#include "server/api/grpc/services.h"
#include "server/net/grpc_server.h"
#include "tandem/v1/admin.grpc.pb.h"

namespace tandem::server {
namespace {

class AdminService final : public v1::AdminService::CallbackService {
 public:
  explicit AdminService(Cluster& cluster) : cluster_(cluster) {}

  grpc::ServerUnaryReactor* GetStatus(grpc::CallbackServerContext* context,
                                      const v1::GetStatusRequest*,
                                      v1::GetStatusResponse* response) override {
    *response = cluster_.Status();
    return Finish(*context, absl::OkStatus());
  }

  grpc::ServerUnaryReactor* Drain(grpc::CallbackServerContext* context,
                                  const v1::DrainRequest* request, v1::DrainResponse*) override {
    return Finish(*context, cluster_.Drain(request->id()));
  }

 private:
  static grpc::ServerUnaryReactor* Finish(grpc::CallbackServerContext& context,
                                          const absl::Status& status) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    reactor->Finish(ToGrpc(status));
    return reactor;
  }

  Cluster& cluster_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(Cluster& cluster) {
  return std::make_unique<AdminService>(cluster);
}

}  // namespace tandem::server
