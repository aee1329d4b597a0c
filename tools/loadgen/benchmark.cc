#include "tools/loadgen/benchmark.h"

#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "base/random.h"
#include "tools/loadgen/requests.h"

namespace tandem::loadgen {
namespace {

constexpr int kDefaultRequests = 100;

// Does nothing if the path is empty.
absl::Status WriteReportFile(const std::string& path, std::ios::openmode mode,
                             const std::function<std::string()>& content) {
  if (path.empty()) return absl::OkStatus();
  std::ofstream file(path, mode);
  if (file) file << content() << std::flush;
  return file ? absl::OkStatus() : Unavailable("cannot write {}: {}", path, ErrnoText(errno));
}

// Lets a bad path fail before the run rather than after it. It leaves no file behind.
absl::Status CheckWritable(const std::string& path) {
  std::error_code error;
  // The reader of a named pipe would take this trial write for the whole report.
  if (std::filesystem::is_fifo(path, error)) return absl::OkStatus();
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path, error));
  RETURN_IF_ERROR(WriteReportFile(path, std::ios::app, [] { return ""; }));
  if (!existed) std::filesystem::remove(path, error);
  return absl::OkStatus();
}

// Reads the trace, if there is one, and decides the number of requests.
absl::StatusOr<std::vector<tools::TraceRequest>> PrepareLoad(LoadOptions& load) {
  if (load.replay.empty()) {
    if (!load.requests && !load.duration) load.requests = kDefaultRequests;
    return std::vector<tools::TraceRequest>();
  }
  ASSIGN_OR_RETURN(std::vector<tools::TraceRequest> trace, tools::ReadTrace(load.replay));
  const int left = static_cast<int>(trace.size()) - load.warmup;
  if (left <= 0) {
    return InvalidArgument("--warmup takes all {} requests of the trace", trace.size());
  }
  load.requests = std::min(load.requests.value_or(left), left);
  return trace;
}

// Asks the server for the model's name and the number of devices, unless the user gave them.
absl::Status AskServer(Client& client, Options& options) {
  const auto hint = [](const absl::Status& status, const char* flag) {
    if (!absl::IsNotFound(status) && !absl::IsUnauthenticated(status)) return status;
    return NotFound("{}; or give {}", Message(status), flag);
  };
  if (options.model.empty()) {
    const absl::StatusOr<std::string> model = client.Model();
    RETURN_IF_ERROR(hint(model.status(), "--model"));
    options.model = *model;
  }
  if (options.prices.device_hour && !options.prices.devices) {
    const absl::StatusOr<int> devices = client.Devices();
    RETURN_IF_ERROR(hint(devices.status(), "--devices"));
    options.prices.devices = *devices;
  }
  return absl::OkStatus();
}

absl::Status MeasureRuns(Client& client, std::span<const tools::TraceRequest> trace,
                         Report& report) {
  const Options& options = report.options;
  const LoadOptions& load = options.load;
  spdlog::info("trying {} at {}", OneLine(options.model), report.server);
  ASSIGN_OR_RETURN(const RequestBuilder builder, RequestBuilder::Probe(client, options));
  report.notes = builder.notes();
  const auto build = [&](const PlannedRequest& request) { return builder.Build(request); };
  for (const LoadLevel& level : LoadLevels(load)) {
    const RequestSource source = MakeRequestSource(load, trace, level, *options.seed,
                                                   static_cast<int>(report.results.size()));
    const Run warmup = SendLoad(client, source, build, {"warm-up", level, load.warmup});
    if (client.interrupted()) break;
    const auto failed = std::ranges::find_if(
        warmup.outcomes, [](const Outcome& outcome) { return outcome.failure.has_value(); });
    if (failed != warmup.outcomes.end()) {
      spdlog::warn("a warm-up request failed: {}: {}", failed->failure->cause,
                   failed->failure->message);
    }
    Run run =
        SendLoad(client, source, build, {level.ToString(), level, load.requests, load.duration});
    Summary summary = Summarize(run, options.targets, options.prices);
    report.results.push_back({std::move(run), std::move(summary)});
    if (client.interrupted()) break;
  }
  return report.results.empty() ? InterruptedEarly() : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Benchmark> PrepareBenchmark(Options options) {
  // With a fixed default seed, a second run would find all of its prompts in the server's cache.
  if (!options.seed) options.seed = RandomBits() % 1'000'000'000;
  ASSIGN_OR_RETURN(std::vector<tools::TraceRequest> trace, PrepareLoad(options.load));
  RETURN_IF_ERROR(CheckWritable(options.json_file));
  RETURN_IF_ERROR(CheckWritable(options.html_file));
  return Benchmark{std::move(options), std::move(trace)};
}

absl::StatusOr<Report> RunBenchmark(const Benchmark& benchmark, const tools::ClientOptions& server,
                                    const Interrupted& interrupted) {
  const Options& options = benchmark.options;
  Report report{
      .options = options,
      .server = options.url ? options.url->Shown() : "grpc://" + server.router.ToString(),
      .started = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(), absl::UTCTimeZone())};
  ASSIGN_OR_RETURN(const std::unique_ptr<Client> client,
                   options.url ? OpenHttpClient(options, server.access, interrupted)
                               : OpenGrpcClient(options, server, interrupted));
  RETURN_IF_ERROR(AskServer(*client, report.options));
  RETURN_IF_ERROR(MeasureRuns(*client, benchmark.trace, report));
  return report;
}

absl::Status WriteReportFiles(const Report& report) {
  absl::Status status = WriteReportFile(report.options.json_file, std::ios::trunc,
                                        [&] { return ReportAsJson(report); });
  status.Update(WriteReportFile(report.options.html_file, std::ios::trunc,
                                [&] { return ReportAsHtml(report); }));
  return status;
}

}  // namespace tandem::loadgen
