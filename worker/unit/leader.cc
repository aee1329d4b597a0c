#include "worker/unit/leader.h"

#include <grpcpp/grpcpp.h>

#include "proto/join_reactor.h"
#include "tandem/cluster/unit.grpc.pb.h"
#include "transport/socket.h"
#include "worker/channel.h"
#include "worker/router_set.h"
#include "worker/unit/leader_port.h"
#include "worker/unit/relay.h"

namespace tandem::worker {
namespace {

// How long the leader waits for the other ranks to leave before it does.
constexpr std::chrono::seconds kLeaveTimeout{3};

// A rank that gets this dials again.
grpc::Status CrowdedOut() {
  return {grpc::StatusCode::UNAVAILABLE, "the leader closed the connection to make room"};
}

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
    port_->StopAccepting();
    server_->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Listen(const Address& address, int ranks) {
    ASSIGN_OR_RETURN(transport::Descriptor listener, transport::ListenTcp(address));
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(-1);
    port_.emplace(builder, credentials_);
    server_ = builder.RegisterService(&heartbeat_service_)
                  .RegisterService(&join_service_)
                  .BuildAndStart();
    if (server_ == nullptr) return Unavailable("cannot serve gRPC on {}", address.ToString());
    port_->StartAccepting(std::move(listener), ranks);
    return absl::OkStatus();
  }

 private:
  struct HeartbeatService final : cluster::UnitService::Service {
    explicit HeartbeatService(LeaderServer& leader) : leader(leader) {}
    grpc::Status RankHeartbeat(grpc::ServerContext* context,
                               const cluster::RankHeartbeatRequest* request,
                               cluster::RankHeartbeatResponse* response) override {
      if (!leader.port_->Admit(*context)) return CrowdedOut();
      return ToGrpc(leader.members_->OnHeartbeat(*request, *response));
    }
    LeaderServer& leader;
  };

  class RankStream final : public cluster::JoinReactor {
   public:
    RankStream(LeaderServer& leader, bool admitted)
        : leader_(leader), relay_(leader.relay_), admitted_(admitted) {}

   private:
    grpc::Status OnHello(const cluster::Hello& hello) override {
      // The stream is about to end. If its rank had joined by then, the unit would break up.
      if (!admitted_) return CrowdedOut();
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
    const bool admitted_;
    int rank_ = 0;
  };

  struct JoinService final : cluster::WorkerService::CallbackService {
    explicit JoinService(LeaderServer& leader) : leader(leader) {}
    cluster::JoinReactor* Join(grpc::CallbackServerContext* context) override {
      return (new RankStream(leader, leader.port_->Admit(*context)))->Begin();
    }
    LeaderServer& leader;
  };

  const std::unique_ptr<MemberList> members_;
  Relay relay_;
  const std::vector<Address> router_names_;
  const access::Credentials credentials_;
  const Timeouts timeouts_;
  std::optional<RouterSet> routers_;
  HeartbeatService heartbeat_service_{*this};
  JoinService join_service_{*this};
  std::optional<LeaderPort> port_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Leader>> Leader::Start(const Address& address,
                                                      std::unique_ptr<MemberList> members,
                                                      const WorkerOptions& options) {
  auto leader = std::make_unique<LeaderServer>(std::move(members), options);
  RETURN_IF_ERROR(leader->Listen(address, options.ranks));
  return leader;
}

}  // namespace tandem::worker
