// The entry points of `tandem bench`. Everything runs on the caller's thread.
#pragma once

#include <vector>

#include "tools/loadgen/report.h"

namespace tandem::loadgen {

struct Benchmark {
  // The seed and the number of requests have their defaults filled in.
  Options options;
  // Empty for a synthetic load.
  std::vector<tools::TraceRequest> trace;
};

// Does all that needs no server: reads the trace, and checks that the report files can be written.
absl::StatusOr<Benchmark> PrepareBenchmark(Options options);

// Connects to the server and does one run for each load level. Failed requests are counted in the
// report and are not an error. After an interruption, the report holds what was measured until
// then.
absl::StatusOr<Report> RunBenchmark(const Benchmark& benchmark, const tools::ClientOptions& server,
                                    const Interrupted& interrupted);

// Writes the files of --json-file and --html-file. If one fails, the other is still written.
absl::Status WriteReportFiles(const Report& report);

}  // namespace tandem::loadgen
