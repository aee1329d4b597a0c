#include "worker/unit/member_list.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <map>

#include "worker/unit/own_pause.h"

namespace tandem::worker {
namespace {

constexpr std::chrono::seconds kReminderPeriod{10};

absl::Status CompareSettings(int rank, const cluster::Introduction& theirs,
                             const cluster::Introduction& ours) {
  std::vector<std::string> differences;
  for (const auto& [name, value] : std::map(ours.settings().begin(), ours.settings().end())) {
    const auto other = theirs.settings().find(name);
    const std::string text = other == theirs.settings().end() ? "unset" : other->second;
    if (text != value) differences.push_back(fmt::format("{} is {}, not {}", name, text, value));
  }
  if (differences.empty()) return absl::OkStatus();
  return FailedPrecondition("rank {} differs from the leader: {}", rank,
                            fmt::join(differences, "; "));
}

}  // namespace

MemberList::MemberList(std::string unit_id, int ranks, cluster::Introduction own, bool tracing,
                       const Timeouts& timeouts, Clock clock)
    : unit_id_(std::move(unit_id)),
      own_(std::move(own)),
      tracing_(tracing),
      clock_(std::move(clock)),
      heartbeat_period_(RankHeartbeatPeriod(timeouts)),
      heartbeat_timeout_(timeouts.rank_heartbeat),
      rendezvous_timeout_(timeouts.rank_heartbeat * 2 / 5),
      ranks_(ranks),
      awake_clock_(heartbeat_period_) {}

void MemberList::ReadClock() {
  const AwakeClock::Duration gap = awake_clock_.Advance(clock_());
  if (complete_ && gap > heartbeat_timeout_) {
    pause_ = gap;
    for (Entry& entry : ranks_) entry.heartbeats = 0;
  }
  // A rank that has since exited may have left one heartbeat in the leader's socket, but not two.
  if (pause_ &&
      std::ranges::all_of(ranks_, [](const Entry& each) { return each.heartbeats >= 2; })) {
    pause_.reset();
  }
}

void MemberList::SetCause(const std::string& cause) {
  if (cause_.empty()) cause_ = pause_ ? PausedRankCause(0, *pause_) : cause;
}

absl::Status MemberList::OnHeartbeat(const cluster::RankHeartbeatRequest& request,
                                     cluster::RankHeartbeatResponse& response) {
  std::unique_lock lock(mutex_);
  ReadClock();
  if (absl::Status status = Register(request); !status.ok()) {
    if (absl::IsFailedPrecondition(status)) {
      spdlog::warn("refused a rank: {}", absl::Utf8SafeCEscape(status.message()));
    }
    return status;
  }
  if (!request.failure().empty()) SetCause(request.failure());
  const bool was_complete = complete_;
  CheckHeartbeats();
  if (!cause_.empty() || complete_ != was_complete) changed_.notify_all();

  const auto has_roster = [&] { return complete_ && request.has_introduction(); };
  changed_.wait_for(lock, heartbeat_period_, [&] { return !cause_.empty() || has_roster(); });
  if (!cause_.empty()) return absl::AbortedError(cause_);
  if (has_roster()) *response.mutable_roster() = RosterFor(request.rank());
  return absl::OkStatus();
}

absl::Status MemberList::Register(const cluster::RankHeartbeatRequest& request) {
  const int rank = request.rank();
  if (request.has_introduction()) {
    RETURN_IF_ERROR(CompareSettings(rank, request.introduction(), own_));
    if (request.introduction().mesh_port().secret().empty()) {
      return FailedPrecondition("rank {} has no secret for its mesh port", rank);
    }
  } else if (request.unit_id() != unit_id_) {
    return absl::AbortedError("rank 0 was restarted");
  }
  if (rank < 0 || rank >= std::ssize(ranks_)) {
    return FailedPrecondition("a unit of {} ranks has no rank {}", ranks_.size(), rank);
  }
  Entry& entry = ranks_[rank];
  if (entry.incarnation != request.incarnation()) {
    if (complete_ || (entry.incarnation != 0 &&
                      awake_clock_.now() - entry.last_heartbeat < rendezvous_timeout_)) {
      return absl::AlreadyExistsError(fmt::format("another process is rank {}", rank));
    }
    entry = {request.incarnation(), request.introduction()};
  }
  entry.last_heartbeat = awake_clock_.now();
  if (pause_) ++entry.heartbeats;
  return absl::OkStatus();
}

void MemberList::CheckHeartbeats() {
  std::vector<int> missing;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    const Entry& entry = ranks_[rank];
    if (entry.incarnation == 0 || awake_clock_.now() - entry.last_heartbeat >
                                      (complete_ ? heartbeat_timeout_ : rendezvous_timeout_)) {
      missing.push_back(rank);
    }
  }
  if (missing.empty()) {
    complete_ = true;
  } else if (complete_) {
    SetCause(fmt::format("rank {} was silent for {:g} s", missing[0],
                         std::chrono::duration<double>(heartbeat_timeout_).count()));
  } else if (awake_clock_.now() - last_reminder_ > kReminderPeriod) {
    last_reminder_ = awake_clock_.now();
    spdlog::info("waiting for these ranks: {}", fmt::join(missing, ", "));
  }
}

cluster::Roster MemberList::RosterFor(int rank) const {
  cluster::Roster roster;
  roster.set_unit_id(unit_id_);
  roster.set_tracing(tracing_);
  for (int other = 0; other < std::ssize(ranks_); ++other) {
    const cluster::Introduction& theirs = ranks_[other].introduction;
    *roster.add_mesh_ports() = theirs.mesh_port();
    if (other == rank) roster.set_local_rank(roster.local_ranks());
    if (theirs.host_name() == ranks_[rank].introduction.host_name()) {
      roster.set_local_ranks(roster.local_ranks() + 1);
    }
  }
  return roster;
}

void MemberList::BreakUp(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  ReadClock();
  SetCause(cause);
  changed_.notify_all();
}

}  // namespace tandem::worker
