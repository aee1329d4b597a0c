#include "worker/unit/membership.h"

#include <grpcpp/client_context.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <thread>

#include "base/random.h"
#include "base/stopwatch.h"
#include "tandem/cluster/unit.grpc.pb.h"
#include "tandem/cluster/worker.pb.h"
#include "transport/ep/gloo_process_group.h"
#include "transport/socket.h"
#include "worker/unit/leader.h"

namespace tandem::worker {
namespace {

constexpr std::chrono::milliseconds kRetryPeriod{200};
// This catches a cut between two ranks that both still reach the leader, which heartbeats do not.
constexpr std::chrono::seconds kCollectiveTimeout{60};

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
      : options_(options), dialer_(Dialer::ForLeader(options.credentials, options.leader->host)) {
    heartbeat_.set_rank(options.rank);
    heartbeat_.set_incarnation(RandomBits() | 1);
  }

  absl::Status Join(const std::string& pool) {
    ASSIGN_OR_RETURN(const cluster::Introduction introduction, MakeIntroduction(options_, pool));
    const Stopwatch stopwatch;
    // While another process holds this rank, its unit may be about to break up, and a new leader to
    // start. So the refusal counts only once it has lasted longer than that takes.
    const double max_refused_seconds =
        std::chrono::duration<double>(2 * options_.timeouts.rank_heartbeat).count();
    double refused_since = 0;
    for (std::string warned; roster_.unit_id().empty();) {
      RETURN_IF_ERROR(PrepareToJoin(introduction, pool));
      cluster::RankHeartbeatResponse response;
      absl::Status status;
      while ((status = SendHeartbeat(heartbeat_, response)).ok() && !response.has_roster()) {
      }
      roster_ = response.roster();
      if (status.ok()) break;
      if (!absl::IsAlreadyExists(status)) refused_since = stopwatch.seconds();
      if (absl::IsFailedPrecondition(status) || absl::IsUnimplemented(status) ||
          absl::IsUnauthenticated(status) ||
          stopwatch.seconds() - refused_since > max_refused_seconds) {
        const char* hint = absl::IsUnimplemented(status)
                               ? "no unit's leader is there, or it runs another release"
                               : "";
        return FailedPrecondition("--leader {}: {}{}", options_.leader->ToString(), Message(status),
                                  hint);
      }
      const std::string cause = dialer_.Explain(status);
      const bool changed = warned.empty() || (cause != Message(status) && cause != warned);
      if (stopwatch.seconds() > 2 && changed) {
        spdlog::warn("cannot join the leader at {}, and will keep dialling: {}", leader_.ToString(),
                     cause);
        warned = cause;
      }
      std::this_thread::sleep_for(kRetryPeriod);
    }
    heartbeat_.clear_introduction();
    heartbeat_.set_unit_id(roster_.unit_id());
    heartbeat_thread_ = std::jthread([this](const std::stop_token& stop) { HeartbeatLoop(stop); });
    const std::vector<std::string> addresses(roster_.group_addresses().begin(),
                                             roster_.group_addresses().end());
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
    Abandon((absl::IsUnavailable(answer) ? "rank 0 is gone; " : "") + request.failure());
  }

 private:
  // Finds the leader, or becomes it, and makes the introduction that names this rank's addresses.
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
    ASSIGN_OR_RETURN(group_, ep::GlooProcessGroup::Listen(options_.rank, options_.ranks, host));
    for (const std::string& address : group_->Addresses())
      introduction.add_group_addresses(address);
    *heartbeat_.mutable_introduction() = introduction;
    if (options_.rank != 0) return absl::OkStatus();
    auto members = std::make_unique<MemberList>(NewWorkerId(pool), introduction,
                                                options_.engine.unit.tracing, options_.timeouts);
    auto server = Leader::Start(leader_, std::move(members), options_);
    RETURN_IF_ERROR(Annotate(server.status(), "--leader"));
    server_ = *std::move(server);
    return absl::OkStatus();
  }

  absl::Status SendHeartbeat(const cluster::RankHeartbeatRequest& request,
                             cluster::RankHeartbeatResponse& response,
                             const std::stop_token& stop = {}) {
    grpc::ClientContext context;
    const Timeouts& timeouts = options_.timeouts;
    context.set_deadline(std::chrono::system_clock::now() + RankHeartbeatPeriod(timeouts) +
                         timeouts.rank_heartbeat);
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    return FromGrpc(stub_->RankHeartbeat(&context, request, &response));
  }

  void HeartbeatLoop(const std::stop_token& stop) {
    cluster::RankHeartbeatResponse response;
    absl::Status status;
    while (status.ok()) status = SendHeartbeat(heartbeat_, response, stop);
    if (stop.stop_requested()) return;
    if (absl::IsAborted(status)) Abandon(Message(status));
    Abandon(absl::IsDeadlineExceeded(status) ? "rank 0 does not answer" : "rank 0 is gone");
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
  Address leader_;
  std::unique_ptr<ep::GlooProcessGroup> group_;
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
