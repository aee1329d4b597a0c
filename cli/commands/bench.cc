#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/system/output.h"
#include "cli/system/signals.h"
#include "tools/loadgen/benchmark.h"

namespace tandem::cli {

absl::Status RunBench(const Settings& settings) {
  ASSIGN_OR_RETURN(const loadgen::Benchmark benchmark, loadgen::PrepareBenchmark(settings.bench));
  ASSIGN_OR_RETURN(StopSignals signals, StopSignals::Catch());
  bool stopped = false;
  const loadgen::Interrupted interrupted = [&] {
    stopped = stopped || signals.Wait(absl::ZeroDuration()).has_value();
    return stopped;
  };
  ASSIGN_OR_RETURN(const loadgen::Report report,
                   loadgen::RunBenchmark(benchmark, settings.client(), interrupted));

  // The files are written even if stdout is closed.
  absl::Status written =
      Print(settings.json ? loadgen::ReportAsJson(report) : loadgen::ReportAsText(report));
  written.Update(loadgen::WriteReportFiles(report));
  RETURN_IF_ERROR(written);
  const auto served = [](const loadgen::Result& result) { return result.summary.completed > 0; };
  if (std::ranges::none_of(report.results, served)) return Unavailable("no request completed");
  return absl::OkStatus();
}

}  // namespace tandem::cli
