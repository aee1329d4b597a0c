#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "cli/commands/commands.h"
#include "cli/system/hub.h"
#include "cli/system/output.h"
#include "cli/system/signals.h"
#include "decode/service.h"
#include "prefill/service.h"

namespace tandem::cli {
namespace {

// The first SIGTERM drains a worker that has joined a router. Any other stop signal ends the
// process at once. Its peers handle that like a crash, and a worker has no state to save.
void WatchSignals(const std::stop_token& finished, StopSignals& signals,
                  const std::atomic<bool>& joined, std::stop_source& drain) {
  while (!finished.stop_requested()) {
    const std::optional<int> signal = signals.Wait(absl::Milliseconds(200));
    if (!signal) continue;
    if (signal != SIGTERM || !joined || !drain.request_stop()) std::_Exit(0);
  }
}

absl::Status RunWorker(const Settings& settings,
                       absl::Status (*serve)(const worker::WorkerOptions&)) {
  worker::WorkerOptions options = settings.worker;
  ASSIGN_OR_RETURN(options.credentials, access::Credentials::Load(settings.access));
  ASSIGN_OR_RETURN(options.engine.model,
                   FindModel(settings.model, FilesFor(options.engine), settings.revision));

  std::atomic<bool> joined = false;
  options.on_ready = [&joined](const std::string& id, const Address& metrics) {
    joined = true;
    // A worker can still serve if its stdout is closed.
    Print(fmt::format("ready id={} metrics={}\n", id, metrics.ToString())).IgnoreError();
  };
  options.abandon = [](const absl::Status& cause) {
    PrintError(Message(cause));
    std::_Exit(1);
  };
  options.engine.unit.tracing = !options.engine.unit.trace_file.empty();
  std::stop_source drain;
  options.drain = drain.get_token();

  ASSIGN_OR_RETURN(StopSignals signals, StopSignals::Catch());
  const std::jthread watcher(
      [&](const std::stop_token& finished) { WatchSignals(finished, signals, joined, drain); });
  return serve(options);
}

}  // namespace

absl::Status RunPrefill(const Settings& settings) { return RunWorker(settings, prefill::Serve); }

absl::Status RunDecode(const Settings& settings) { return RunWorker(settings, decode::Serve); }

}  // namespace tandem::cli
