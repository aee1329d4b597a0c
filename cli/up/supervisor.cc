#include "cli/up/supervisor.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <csignal>

namespace tandem::cli {
namespace {

absl::Status PollGroup(Supervisor::Group& group) {
  if (std::ranges::all_of(group.children, &Child::due)) {
    for (Child& child : group.children) RETURN_IF_ERROR(child.Start());
  }
  for (Child& child : group.children) RETURN_IF_ERROR(child.Poll());
  group.incomplete.Update(std::chrono::steady_clock::now(),
                          std::ranges::all_of(group.children, &Child::running));
  if (group.incomplete.expired()) std::ranges::for_each(group.children, &Child::Kill);
  return absl::OkStatus();
}

}  // namespace

// Children that outlast this wait, or a second signal, are killed by their destructors.
Supervisor::~Supervisor() { StopAll(SIGINT, absl::Seconds(5)); }

void Supervisor::StopAll(int signal, absl::Duration timeout) {
  for (Group& group : groups_) {
    for (Child& child : group.children) {
      // Their logs would only report each other's shutdown.
      child.Mute();
      child.Stop(signal);
    }
  }
  const absl::Time deadline = absl::Now() + timeout;
  RunUntil([&] {
    return AllChildren([](const Child& child) { return !child.running(); }) ||
           absl::Now() > deadline;
  }).IgnoreError();
}

absl::Status Supervisor::RunUntil(const std::function<bool()>& done) {
  for (;;) {
    if (const std::optional<int> signal = signals_.Wait(absl::ZeroDuration())) {
      signal_ = signal;
      return absl::CancelledError("interrupted");
    }
    std::vector<int> fds = {signals_.fd()};
    for (Group& group : groups_) {
      RETURN_IF_ERROR(PollGroup(group));
      for (const Child& child : group.children)
        std::ranges::copy(child.fds(), std::back_inserter(fds));
    }
    if (done()) return absl::OkStatus();
    // The wait is short, because restarts and `done` have no descriptor to wait on.
    AwaitReadable(fds, absl::Milliseconds(50));
  }
}

bool Supervisor::AllHaveBeenReady() const {
  return AllChildren([](const Child& child) { return child.ready_line().has_value(); });
}

bool Supervisor::AllChildren(bool (*holds)(const Child&)) const {
  return std::ranges::all_of(
      groups_, [&](const Group& group) { return std::ranges::all_of(group.children, holds); });
}

}  // namespace tandem::cli
