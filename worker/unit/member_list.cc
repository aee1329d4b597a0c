#include "worker/unit/member_list.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <map>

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

MemberList::MemberList(std::string unit_id, cluster::Introduction own, bool tracing,
                       const Timeouts& timeouts)
    : unit_id_(std::move(unit_id)),
      own_(std::move(own)),
      tracing_(tracing),
      heartbeat_period_(RankHeartbeatPeriod(timeouts)),
      heartbeat_timeout_(timeouts.rank_heartbeat),
      rendezvous_timeout_(timeouts.rank_heartbeat * 2 / 5),
      ranks_(own_.group_addresses_size()) {}

absl::Status MemberList::OnHeartbeat(const cluster::RankHeartbeatRequest& request,
                                     cluster::RankHeartbeatResponse& response) {
  std::unique_lock lock(mutex_);
  if (absl::Status status = Register(request); !status.ok()) {
    if (absl::IsFailedPrecondition(status)) {
      spdlog::warn("refused a rank: {}", absl::Utf8SafeCEscape(status.message()));
    }
    return status;
  }
  if (cause_.empty()) cause_ = request.failure();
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
    const int addresses = request.introduction().group_addresses_size();
    if (addresses != std::ssize(ranks_)) {
      return FailedPrecondition("rank {} has addresses for {} ranks", rank, addresses);
    }
  } else if (request.unit_id() != unit_id_) {
    return absl::AbortedError("rank 0 was restarted");
  }
  if (rank < 0 || rank >= std::ssize(ranks_)) {
    return FailedPrecondition("a unit of {} ranks has no rank {}", ranks_.size(), rank);
  }
  Entry& entry = ranks_[rank];
  if (entry.incarnation != request.incarnation()) {
    if (complete_ ||
        (entry.incarnation != 0 && Clock::now() - entry.last_heartbeat < rendezvous_timeout_)) {
      return absl::AlreadyExistsError(fmt::format("another process is rank {}", rank));
    }
    entry = {request.incarnation(), request.introduction()};
  }
  entry.last_heartbeat = Clock::now();
  return absl::OkStatus();
}

void MemberList::CheckHeartbeats() {
  const Clock::time_point now = Clock::now();
  std::vector<int> missing;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    const Entry& entry = ranks_[rank];
    if (entry.incarnation == 0 ||
        now - entry.last_heartbeat > (complete_ ? heartbeat_timeout_ : rendezvous_timeout_)) {
      missing.push_back(rank);
    }
  }
  if (missing.empty()) {
    complete_ = true;
  } else if (complete_) {
    if (!cause_.empty()) return;
    cause_ = fmt::format("rank {} was silent for {:g} s", missing[0],
                         std::chrono::duration<double>(heartbeat_timeout_).count());
  } else if (now - last_reminder_ > kReminderPeriod) {
    last_reminder_ = now;
    spdlog::info("waiting for these ranks: {}", fmt::join(missing, ", "));
  }
}

cluster::Roster MemberList::RosterFor(int rank) const {
  cluster::Roster roster;
  roster.set_unit_id(unit_id_);
  roster.set_tracing(tracing_);
  for (int other = 0; other < std::ssize(ranks_); ++other) {
    const cluster::Introduction& theirs = ranks_[other].introduction;
    roster.add_group_addresses(theirs.group_addresses(rank));
    if (other == rank) roster.set_local_rank(roster.local_ranks());
    if (theirs.host_name() == ranks_[rank].introduction.host_name()) {
      roster.set_local_ranks(roster.local_ranks() + 1);
    }
  }
  return roster;
}

void MemberList::BreakUp(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (cause_.empty()) cause_ = cause;
  changed_.notify_all();
}

}  // namespace tandem::worker
