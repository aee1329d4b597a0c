#include <absl/synchronization/mutex.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <exception>

#include "access/grpc.h"
#include "cli/commands/commands.h"
#include "cli/flags/command_line.h"
#include "cli/system/output.h"
#include "cli/system/watchdog.h"
#include "server/net/connection_table.h"

namespace tandem::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUsageError = 2;

int Fail(std::string_view message, int exit_status) {
  PrintError(message);
  return exit_status;
}

void StartLogging(std::string_view name, const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt(std::string(name)));
  spdlog::set_pattern("%Y-%m-%d %T.%e %l %n: %v");
  spdlog::set_level(spdlog::level::from_str(level));
  access::AdoptGrpcLog();
}

int Main(int argc, char** argv) {
  // Debian builds Abseil with deadlock detection on, which slows down every lock in gRPC.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const absl::StatusOr<Invocation> invocation = ParseCommandLine(argc, argv);
  if (!invocation.ok()) return Fail(Message(invocation.status()), kUsageError);
  absl::Status status;
  if (invocation->command == nullptr) {
    status = Print(invocation->help);
  } else {
    StartLogging(invocation->command->name, invocation->settings.log_level);
    // Routers, leaders and decode workers hold a connection for each peer.
    server::RaiseDescriptorLimit();
    const std::jthread heartbeats = FeedWatchdog();
    status = invocation->command->run(invocation->settings);
  }
  return status.ok() ? 0 : Fail(Message(status), kFailure);
}

}  // namespace
}  // namespace tandem::cli

int main(int argc, char** argv) {
  try {
    return tandem::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    // The standard library throws when the system has no more memory or threads.
    return tandem::cli::Fail(error.what(), tandem::cli::kFailure);
  }
}
