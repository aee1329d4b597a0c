#include "worker/unit/leader.h"

#include <grpcpp/grpcpp.h>

#include "proto/join_reactor.h"
#include "tandem/cluster/unit.grpc.pb.h"
#include "transport/socket.h"
#include "worker/channel.h"
#include "worker/router_set.h"
#include "worker/unit/relay.h"

namespace tandem::worker {
namespace {

// How long the leader waits for the other ranks to leave before it does.
constexpr std::chrono::seconds kLeaveTimeout{3};

class LeaderServer final : public Leader {
 public:
  LeaderServer(std::unique_ptr<MemberList> members, const WorkerOptions& options)
      : members_(std::move(members)),
        relay_(options.ranks, members_->unit_id(),
               [this](const auto& cause) { members_->BreakUp(cause); }),
        router_names_(options.routers),
        credentials_(options.credentials),
        timeouts_(options.timeouts) {}

  ~LeaderServer() override {
    if (server_ == nullptr) return;
    relay_.AwaitRanksLeaving(kLeaveTimeout);
    members_->BreakUp("rank 0 is gone");
    server_->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Listen(const Address& address) {
    // gRPC does not say why it cannot listen, so a plain socket is tried first for its error.
    RETURN_IF_ERROR(transport::ListenTcp(address).status());
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(-1);
    builder.AddListeningPort(address.ToString(), access::GuardCluster(credentials_));
    server_ = builder.RegisterService(&heartbeat_service_)
                  .RegisterService(&join_service_)
                  .BuildAndStart();
    return server_ ? absl::OkStatus() : Unavailable("cannot listen on {}", address.ToString());
  }

 private:
  struct HeartbeatService final : cluster::UnitService::Service {
    explicit HeartbeatService(MemberList& members) : members(members) {}
    grpc::Status RankHeartbeat(grpc::ServerContext* /*context*/,
                               const cluster::RankHeartbeatRequest* request,
                               cluster::RankHeartbeatResponse* response) override {
      return ToGrpc(members.OnHeartbeat(*request, *response));
    }
    MemberList& members;
  };

  class RankStream final : public cluster::JoinReactor {
   public:
    explicit RankStream(LeaderServer& leader) : leader_(leader), relay_(leader.relay_) {}

   private:
    grpc::Status OnHello(const cluster::Hello& hello) override {
      rank_ = hello.rank();
      const auto unit = relay_.Join(hello, [this](auto message) { Queue(std::move(message)); });
      if (unit.ok() && unit->has_value()) {
        leader_.routers_.emplace(leader_.router_names_, Dialer::ForRouters(leader_.credentials_),
                                 **unit, relay_.Events(), leader_.timeouts_);
      }
      return ToGrpc(unit.status());
    }
    void OnMessage(const cluster::WorkerMessage& message) override {
      relay_.Receive(rank_, message);
    }
    void OnLeft() override { relay_.Leave(rank_); }

    LeaderServer& leader_;
    Relay& relay_;
    int rank_ = 0;
  };

  struct JoinService final : cluster::WorkerService::CallbackService {
    explicit JoinService(LeaderServer& leader) : leader(leader) {}
    cluster::JoinReactor* Join(grpc::CallbackServerContext* /*context*/) override {
      return (new RankStream(leader))->Begin();
    }
    LeaderServer& leader;
  };

  const std::unique_ptr<MemberList> members_;
  Relay relay_;
  const std::vector<Address> router_names_;
  const access::Credentials credentials_;
  const Timeouts timeouts_;
  std::optional<RouterSet> routers_;
  HeartbeatService heartbeat_service_{*members_};
  JoinService join_service_{*this};
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Leader>> Leader::Start(const Address& address,
                                                      std::unique_ptr<MemberList> members,
                                                      const WorkerOptions& options) {
  auto leader = std::make_unique<LeaderServer>(std::move(members), options);
  RETURN_IF_ERROR(leader->Listen(address));
  return leader;
}

}  // namespace tandem::worker
