#include "cli/system/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "cli/system/process.h"

namespace tandem::cli {

absl::StatusOr<StopSignals> StopSignals::Catch() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, kDrainSignal);
  transport::Descriptor fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd.valid()) return Internal("cannot catch signals: {}", ErrnoText(errno));
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);
  return StopSignals(std::move(fd));
}

std::optional<int> StopSignals::Wait(absl::Duration timeout) {
  AwaitReadable({fd()}, timeout);
  signalfd_siginfo info;
  if (read(fd(), &info, sizeof info) != sizeof info) return std::nullopt;
  if (info.ssi_signo == SIGINT || (info.ssi_signo == SIGTERM && ++sigterms_ > 1)) return SIGINT;
  return std::exchange(draining_, true) ? std::nullopt : std::optional(SIGTERM);
}

}  // namespace tandem::cli
