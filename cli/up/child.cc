#include "cli/up/child.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <csignal>

#include "cli/system/output.h"

namespace tandem::cli {

absl::Duration RestartDelay(absl::Duration last_delay, absl::Duration uptime) {
  constexpr absl::Duration kMinDelay = absl::Milliseconds(250);
  constexpr absl::Duration kMaxDelay = absl::Seconds(10);
  return uptime >= kMaxDelay ? kMinDelay : std::clamp(2 * last_delay, kMinDelay, kMaxDelay);
}

absl::Status Child::Start() {
  start_ = absl::Now();
  const absl::Status status = Launch();
  return status.ok() ? status : Ended(std::string(Message(status)));
}

absl::Status Child::Launch() {
  ASSIGN_OR_RETURN(watchdog_, Watchdog::Open(freeze_timeout_));
  watchdog_->Configure(options_);
  ASSIGN_OR_RETURN(process_, Process::Start(options_));
  return absl::OkStatus();
}

void Child::KillIfFrozen() {
  if (!watchdog_ || !watchdog_->Expired()) return;
  watchdog_.reset();
  spdlog::warn("killing {}, which has not run for {}", name_,
               absl::FormatDuration(absl::FromChrono(freeze_timeout_)));
  Kill();
}

absl::Status Child::Poll() {
  if (!process_) return absl::OkStatus();
  KillIfFrozen();
  process_->Poll();
  ReadOutput();
  if (process_->running()) return absl::OkStatus();

  const std::unique_ptr<Process> ended = std::move(process_);
  const absl::string_view rest = absl::StripTrailingAsciiWhitespace(ended->err());
  if (ended->err().starts_with(kErrorPrefix)) {
    return Ended(std::string(rest.substr(kErrorPrefix.size())));
  }
  if (!rest.empty() && !muted_) PrintToStderr(std::string(rest) + "\n");
  return Ended("it " + ended->DescribeEnd());
}

void Child::ReadOutput() {
  std::string& out = process_->out();
  if (const size_t end = out.find('\n'); end != std::string::npos) {
    if (!ready_line_) ready_line_ = out.substr(0, end);
    out.clear();
  }
  // Forward only whole lines, so that the children's logs do not interleave within a line. An error
  // message stays in the buffer for Poll.
  std::string& err = process_->err();
  for (size_t end; !err.starts_with(kErrorPrefix) && (end = err.find('\n')) != std::string::npos;) {
    if (!muted_) PrintToStderr(std::string_view(err).substr(0, end + 1));
    err.erase(0, end + 1);
  }
}

absl::Status Child::Ended(const std::string& error) {
  if (stopping_) return absl::OkStatus();
  if (!ready_line_) return FailedPrecondition("{} cannot start: {}", name_, error);
  delay_ = RestartDelay(delay_, absl::Now() - start_);
  start_ = absl::Now() + delay_;
  spdlog::warn("restarting {} in {}: {}", name_, absl::FormatDuration(delay_), error);
  return absl::OkStatus();
}

void Child::AddArguments(const std::vector<std::string>& arguments) {
  options_.arguments.insert(options_.arguments.end(), arguments.begin(), arguments.end());
}

void Child::Kill() {
  if (process_) process_->Signal(SIGKILL);
}

void Child::Stop(int signal) {
  stopping_ = true;
  if (process_) process_->Signal(signal);
}

}  // namespace tandem::cli
