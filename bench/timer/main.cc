// Loads a model, and answers each line of its input with one number. The scripts in bench/ drive
// it.
//
//   step_timer FOLDER THREADS ISA [random] [int8] [mtp] [ranks=N] [overlap=on|auto] [trace=FILE]
//
//   bandwidth                         bytes per second
//   peak [fp8|int8]                   operations per second, with BF16 or those weights
//   prefill TOKENS                    seconds
//   decode BATCH DEPTH STEPS TOKENS   seconds per step
//   draft BATCH DEPTH STEPS TOKENS    seconds per draft
//   split                             the share of the steps since the last `split` that were split
//   left LINK TOKENS                  the share of a transfer that its prefill does not hide
#include <absl/strings/str_split.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <future>
#include <iostream>
#include <map>
#include <sstream>

#include "bench/timer/transfer.h"
#include "bench/timer/workloads.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/limits.h"
#include "transport/ep/tcp_process_group.h"

namespace tandem::bench {
namespace {

absl::StatusOr<double> Measure(const std::string& line, const engine::EngineOptions& options,
                               engine::Engine& engine, Workloads& workloads) {
  std::istringstream words(line);
  std::string name;
  words >> name;
  if (name == "bandwidth") return kernels::cpu::ReadBandwidth(options.threads);
  if (name == "peak") {
    ASSIGN_OR_RETURN(const auto* isa, kernels::cpu::ChooseIsa(options.isa));
    using kernels::Quantization, kernels::WeightFormat;
    std::string weights;
    words >> weights;
    return kernels::cpu::MultiplyAddPeak(
        *isa, options.threads, weights == "fp8" ? WeightFormat::kFp8 : WeightFormat::kBf16,
        weights == "int8" ? Quantization::kInt8 : Quantization::kAllowInt16);
  }
  if (name == "split") {
    const engine::ExpertReport report = engine.TakeExpertReport();
    const uint64_t steps = std::max<uint64_t>(report.split_steps + report.unsplit_steps, 1);
    return static_cast<double>(report.split_steps) / static_cast<double>(steps);
  }
  if (int tokens = 0; name == "prefill" && words >> tokens) return workloads.Prefill(tokens);
  if (std::string link; name == "left" && words >> link) {
    if (int tokens = 0; words >> tokens) return TransferLeft(engine, link, tokens);
  }
  Workloads::Decoding work{.draft = name == "draft"};
  if ((work.draft || name == "decode") &&
      words >> work.batch >> work.depth >> work.steps >> work.tokens) {
    return workloads.Decode(work);
  }
  return InvalidArgument("cannot measure '{}'", line);
}

// Calls body(rank) on a thread for each rank, and returns rank 0's result.
template <typename Body>
auto OnEachRank(int ranks, Body body) {
  std::vector<std::future<decltype(body(0))>> others;
  for (int rank = 1; rank < ranks; ++rank)
    others.push_back(std::async(std::launch::async, body, rank));
  return body(0);
}

absl::Status Run(std::span<char*> arguments) {
  const int threads = arguments.size() < 4 ? 0 : std::atoi(arguments[2]);
  if (threads < 1) return InvalidArgument("usage: step_timer FOLDER THREADS ISA [SWITCH...]");
  std::map<std::string, std::string> switches;
  for (const char* word : arguments.subspan(4)) switches.insert(absl::StrSplit(word, '='));
  const engine::EngineOptions options{
      .model = arguments[1],
      .device = "cpu",
      .isa = arguments[3],
      .threads = threads,
      .weights = switches.contains("int8") ? "int8" : "stored",
      // As a worker does.
      .share_weights = true,
      .random_weights = switches.contains("random"),
      .mtp = switches.contains("mtp"),
      .unit = {.rebalance_steps = 0,
               .overlap = switches.contains("overlap") ? switches["overlap"] : "off",
               .tracing = switches.contains("trace"),
               .trace_file = switches["trace"]}};
  const int ranks = std::max(1, std::atoi(switches["ranks"].c_str()));
  ASSIGN_OR_RETURN(const auto groups, ep::TcpProcessGroup::InOneProcess(ranks));
  std::vector<std::unique_ptr<engine::Engine>> engines(ranks);
  std::vector<std::optional<Workloads>> workloads(ranks);
  RETURN_IF_ERROR(OnEachRank(ranks, [&](int rank) -> absl::Status {
    engine::EngineOptions own = options;
    own.unit.group = groups[rank].get();
    ASSIGN_OR_RETURN(engines[rank], engine::Engine::Load(own));
    workloads[rank].emplace(*engines[rank], *groups[rank]);
    return absl::OkStatus();
  }));
  std::cout << engines[0]->info().device << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    ASSIGN_OR_RETURN(const double result, OnEachRank(ranks, [&](int rank) {
                       return Measure(line, options, *engines[rank], workloads[rank].value());
                     }));
    std::cout << result << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tandem::bench

int main(int count, char** arguments) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("step_timer"));
  spdlog::set_level(spdlog::level::warn);
  const absl::Status status = tandem::bench::Run(std::span(arguments, count));
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
