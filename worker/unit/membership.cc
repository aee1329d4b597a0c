#include "worker/unit/membership.h"

#include <grpc/support/time.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <thread>

#include "base/awake_clock.h"
#include "base/random.h"
#include "tandem/cluster/unit.grpc.pb.h"
#include "tandem/cluster/worker.pb.h"
#include "transport/ep/tcp_process_group.h"
#include "transport/socket.h"
#include "transport/wait_while_awake.h"
#include "worker/unit/leader.h"
#include "worker/unit/own_pause.h"

namespace tandem::worker {
namespace {

constexpr std::chrono::milliseconds kRetryPeriod{200};
// A rank may wait long for another that is computing, so this is only a last resort. The relay
// finds a stuck rank, or a cut between two ranks, much sooner.
constexpr std::chrono::hours kCollectiveTimeout{1};

absl::StatusOr<cluster::Introduction> MakeIntroduction(const WorkerOptions& options,
                                                       const std::string& pool) {
  ASSIGN_OR_RETURN(const engine::Identity identity, engine::Engine::Identify(options.engine));
  const engine::UnitOptions& unit = options.engine.unit;
  const char* default_dispatch = identity.on_gpu ? "fp8" : "bf16";
  cluster::Introduction introduction;
  const auto set = [&](const char* name, const auto& value) {
    (*introduction.mutable_settings())[name] = fmt::format("{}", value);
  };
  set("the protocol version", int{cluster::PROTOCOL_VERSION});
  set("the pool", pool);
  set("the fingerprint of --model", identity.fingerprint);
  set("--kv-dtype", identity.kv_format);
  set("--device", identity.on_gpu ? "cuda" : "cpu");
  set("--ranks", options.ranks);
  set("--ranks-per-node", RanksPerNode(options));
  set("--redundant-experts", unit.redundant_experts);
  set("--rebalance-steps", unit.rebalance_steps);
  set("--overlap", unit.overlap);
  if (pool == "prefill") set("--context-parallel", unit.context_parallel);
  set("--dispatch-dtype", unit.dispatch_dtype == "auto" ? default_dispatch : unit.dispatch_dtype);
  set("--mtp", options.mtp ? std::to_string(*options.mtp) : "auto");
  pool == "prefill" ? set("--chunk-tokens", options.chunk_tokens)
                    : set("--max-batch", options.max_batch);
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  introduction.set_host_name(host);
  return introduction;
}

// The leader's name may have no address until its machine is up.
Address AwaitAddress(const Address& name, Timeouts::Duration retry_period) {
  for (bool first = true;; first = false) {
    const absl::StatusOr<std::vector<Address>> addresses = transport::Resolve(name);
    if (addresses.ok()) return addresses->front();
    if (first) spdlog::warn("will keep looking for the leader: {}", Message(addresses.status()));
    std::this_thread::sleep_for(retry_period);
  }
}

class Member final : public Membership {
 public:
  explicit Member(const WorkerOptions& options)
      : options_(options),
        dialer_(Dialer::ForLeader(options.credentials, options.leader->host)),
        own_pause_(options.rank, options.timeouts) {
    heartbeat_.set_rank(options.rank);
    heartbeat_.set_incarnation(RandomBits() | 1);
  }

  absl::Status Join(const std::string& pool) {
    ASSIGN_OR_RETURN(const cluster::Introduction introduction, MakeIntroduction(options_, pool));
    // A try can take as long as a heartbeat. The clock then runs slow, which does no harm here.
    AwakeClock clock(5 * kRetryPeriod);
    // While another process holds this rank, its unit may be about to break up, and a new leader to
    // start. So the refusal counts only once it has lasted longer than that takes.
    const Timeouts::Duration max_refused = 2 * options_.timeouts.rank_heartbeat;
    AwakeClock::Time refused_since;
    for (std::string warned; roster_.unit_id().empty();) {
      RETURN_IF_ERROR(PrepareToJoin(introduction, pool));
      cluster::RankHeartbeatResponse response;
      absl::Status status;
      while ((status = SendHeartbeat(heartbeat_, response)).ok() && !response.has_roster()) {
      }
      roster_ = response.roster();
      if (status.ok()) break;
      clock.Advance(std::chrono::steady_clock::now());
      const AwakeClock::Time now = clock.now();
      if (!absl::IsAlreadyExists(status)) refused_since = now;
      if (absl::IsFailedPrecondition(status) || absl::IsUnimplemented(status) ||
          absl::IsUnauthenticated(status) || now - refused_since > max_refused) {
        const char* hint = absl::IsUnimplemented(status)
                               ? "no unit's leader is there, or it runs another release"
                               : "";
        return FailedPrecondition("--leader {}: {}{}", options_.leader->ToString(), Message(status),
                                  hint);
      }
      const std::string cause = dialer_.Explain(status);
      const bool changed = warned.empty() || (cause != Message(status) && cause != warned);
      if (now.time_since_epoch() > std::chrono::seconds(2) && changed) {
        spdlog::warn("cannot join the leader at {}, and will keep dialling: {}", leader_.ToString(),
                     cause);
        warned = cause;
      }
      std::this_thread::sleep_for(kRetryPeriod);
    }
    own_pause_.Reset();
    heartbeat_.clear_introduction();
    heartbeat_.set_unit_id(roster_.unit_id());
    heartbeat_thread_ = std::jthread([this](const std::stop_token& stop) { HeartbeatLoop(stop); });
    std::vector<transport::GateAddress> addresses;
    for (const cluster::MeshPort& port : roster_.mesh_ports()) {
      addresses.push_back({port.address(), port.secret()});
    }
    if (const absl::Status status = group_->Connect(addresses); !status.ok()) Fail(status);
    return absl::OkStatus();
  }

  const cluster::Roster& roster() const override { return roster_; }
  const Address& leader() const override { return leader_; }
  const Dialer& dialer() const override { return dialer_; }
  ep::ProcessGroup& process_group() override { return *group_; }
  void BeginServing() override { group_->SetTimeout(kCollectiveTimeout); }
  void EndServing() override { heartbeat_thread_ = {}; }

  [[noreturn]] void Fail(const absl::Status& cause) override {
    cluster::RankHeartbeatRequest request = heartbeat_;
    request.set_failure(fmt::format("rank {}: {}", options_.rank, Message(cause)));
    cluster::RankHeartbeatResponse response;
    const absl::Status answer = SendHeartbeat(request, response);
    if (absl::IsAborted(answer)) Abandon(Message(answer));
    // If the leader is gone, that is the likely root cause: the peer that this rank lost may only
    // have noticed it sooner.
    Abandon(own_pause_.Cause().value_or((absl::IsUnavailable(answer) ? "rank 0 is gone; " : "") +
                                        request.failure()));
  }

 private:
  // Finds the leader, or becomes it, and makes the introduction that names this rank's port.
  absl::Status PrepareToJoin(cluster::Introduction introduction, const std::string& pool) {
    if (server_ != nullptr) return absl::OkStatus();
    leader_ = AwaitAddress(*options_.leader, RankHeartbeatPeriod(options_.timeouts));
    if (leader_.host == "0.0.0.0" || leader_.host == "::") {
      return InvalidArgument("--leader must be an address that all ranks reach, not {}",
                             leader_.host);
    }
    RETURN_IF_ERROR(Annotate(options_.credentials.CheckClusterAddress(leader_), "--leader"));
    stub_ = cluster::UnitService::NewStub(dialer_.Open(leader_));
    if (group_ != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string host, transport::LocalHostToward(leader_));
    ASSIGN_OR_RETURN(group_, ep::TcpProcessGroup::Listen(options_.rank, options_.ranks, host));
    introduction.mutable_mesh_port()->set_address(group_->address().address);
    introduction.mutable_mesh_port()->set_secret(group_->address().secret);
    *heartbeat_.mutable_introduction() = introduction;
    if (options_.rank != 0) return absl::OkStatus();
    auto members = std::make_unique<MemberList>(NewWorkerId(pool), options_.ranks, introduction,
                                                options_.engine.unit.tracing, options_.timeouts);
    auto server = Leader::Start(leader_, std::move(members), options_);
    RETURN_IF_ERROR(Annotate(server.status(), "--leader"));
    server_ = *std::move(server);
    return absl::OkStatus();
  }

  // The call has no deadline, since gRPC's would also count the time that this process is paused.
  absl::Status SendHeartbeat(const cluster::RankHeartbeatRequest& request,
                             cluster::RankHeartbeatResponse& response,
                             const std::stop_token& stop = {}) {
    grpc::ClientContext context;
    grpc::CompletionQueue queue;
    grpc::Status status;
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    const auto call = stub_->AsyncRankHeartbeat(&context, request, &queue);
    call->Finish(&response, &status, &context);
    void* tag = nullptr;
    bool ok = false;
    const auto await_answer = [&](std::chrono::milliseconds slice) {
      own_pause_.NoteAwake();
      const gpr_timespec end = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                            gpr_time_from_millis(slice.count(), GPR_TIMESPAN));
      return queue.AsyncNext(&tag, &ok, end) == grpc::CompletionQueue::GOT_EVENT;
    };
    const Timeouts& timeouts = options_.timeouts;
    if (!transport::WaitWhileAwake(RankHeartbeatPeriod(timeouts) + timeouts.rank_heartbeat,
                                   await_answer)) {
      context.TryCancel();
      queue.Next(&tag, &ok);
      return absl::DeadlineExceededError("it does not answer");
    }
    if (status.ok()) own_pause_.NoteAnswer();
    return FromGrpc(status);
  }

  void HeartbeatLoop(const std::stop_token& stop) {
    cluster::RankHeartbeatResponse response;
    absl::Status status;
    while (status.ok()) status = SendHeartbeat(heartbeat_, response, stop);
    if (stop.stop_requested()) return;
    if (absl::IsAborted(status)) Abandon(Message(status));
    Abandon(own_pause_.Cause().value_or(absl::IsDeadlineExceeded(status) ? "rank 0 does not answer"
                                                                         : "rank 0 is gone"));
  }

  [[noreturn]] void Abandon(std::string_view cause) {
    // It is never unlocked, so any other thread that comes here waits for the process to end.
    abandon_mutex_.lock();
    // The leader first gives its server time to tell the other ranks the cause.
    if (server_ != nullptr) std::this_thread::sleep_for(kRetryPeriod);
    options_.abandon(Unavailable("the unit broke up: {}", cause));
    std::abort();
  }

  const WorkerOptions& options_;
  const Dialer dialer_;
  OwnPause own_pause_;
  Address leader_;
  std::unique_ptr<ep::TcpProcessGroup> group_;
  std::unique_ptr<Leader> server_;
  std::unique_ptr<cluster::UnitService::Stub> stub_;
  cluster::RankHeartbeatRequest heartbeat_;
  cluster::Roster roster_;
  std::mutex abandon_mutex_;
  std::jthread heartbeat_thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Membership>> Membership::Join(const WorkerOptions& options,
                                                             const std::string& pool) {
  auto member = std::make_unique<Member>(options);
  RETURN_IF_ERROR(member->Join(pool));
  return member;
}

std::string NewWorkerId(const std::string& pool) {
  return fmt::format("{}-{:08x}", pool, static_cast<uint32_t>(RandomBits()));
}

}  // namespace tandem::worker
