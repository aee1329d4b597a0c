#include "cli/flags/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "cli/flags/access_flags.h"
#include "cli/flags/bench_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/plan_flags.h"
#include "cli/flags/price_flags.h"
#include "cli/flags/setter.h"
#include "cli/flags/values.h"

namespace tandem::cli {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kMaxUnits = 64;
constexpr int kMaxRanks = 512;

// `plan` has a --weights flag with more choices, which may reach a worker through a shared file.
absl::StatusOr<std::string> ParseWorkerWeights(std::string_view text) {
  if (text == "bf16" || text == "fp8") {
    return InvalidArgument(
        "'{0}' is only for `tandem plan`; a worker takes stored or int8. To serve a checkpoint "
        "that is in {0}, leave this setting out. To plan for one, put --weights {0} on the command "
        "line of `tandem plan`",
        text);
  }
  return ParseChoice(text, "stored|int8");
}

absl::StatusOr<std::vector<std::string>> ParsePools(std::string_view text) {
  std::vector<std::string> pools;
  for (const absl::string_view part : absl::StrSplit(ToAbsl(text), ',')) {
    const std::string name(absl::StripAsciiWhitespace(part));
    RETURN_IF_ERROR(ParseChoice(name, "prefill|decode|none").status());
    if (name != "none") pools.push_back(name);
  }
  return pools;
}

absl::Status SetTimeouts(std::string_view text, Settings& settings) {
  ASSIGN_OR_RETURN(settings.timeouts, ParseTimeouts(text));
  settings.router.timeouts = settings.timeouts;
  settings.worker.timeouts = settings.timeouts;
  return absl::OkStatus();
}

std::vector<Flag> GeneralFlags() {
  return {
      // ParseCommandLine reads this flag before all others, so its setter has nothing to do.
      {"config", kGeneral, "FILE", "Read flags from this TOML file",
       [](std::string_view, Settings&) { return absl::OkStatus(); }},
      {"log-level", kGeneral, "LEVEL", "debug, info, warn or error (info)",
       TANDEM_SET(log_level, ParseChoice(text, "debug|info|warn|error"))},
      {"timeouts", kTimeouts, "NAME=SECONDS[,...]",
       "Change timeouts, such as worker-heartbeat=10,connect=2.5", SetTimeouts},
      {"prefill", kSupervisor, "N", "Number of prefill workers (1)",
       TANDEM_SET(prefill_units, ParseInteger(text, 0, kMaxUnits))},
      {"decode", kSupervisor, "N", "Number of decode workers (1)",
       TANDEM_SET(decode_units, ParseInteger(text, 0, kMaxUnits))},
      {"prefill-ranks", kSupervisor, "R", "Ranks in each prefill worker (1)",
       TANDEM_SET(prefill_ranks, ParseInteger(text, 1, kMaxRanks))},
      {"decode-ranks", kSupervisor, "R", "Ranks in each decode worker (1)",
       TANDEM_SET(decode_ranks, ParseInteger(text, 1, kMaxRanks))},
      {"ask", kSupervisor, "TEXT", "Print the answer to TEXT and exit",
       TANDEM_SET(chat.question, Verbatim(text))},
  };
}

std::vector<Flag> RouterFlags(const server::RouterOptions& defaults) {
  return {
      {"grpc", kRouter, "HOST:PORT",
       fmt::format("Address of the gRPC API ({})", defaults.grpc.ToString()),
       TANDEM_SET(router.grpc, Address::Parse(text))},
      {"http", kRouter, "HOST:PORT",
       fmt::format("Address of the HTTP API ({})", defaults.http.ToString()),
       TANDEM_SET(router.http, Address::Parse(text))},
      {"join", kRouter, "HOST:PORT",
       fmt::format("Address at which workers join ({})", defaults.join.ToString()),
       TANDEM_SET(router.join, Address::Parse(text))},
      {"served-name", kRouter, "NAME", "The model's name in the API (--model as given)",
       TANDEM_SET(router.served_name, Verbatim(text))},
      {"max-context", kRouter, "N", "Maximum prompt plus output tokens (the model's limit)",
       TANDEM_SET(router.max_context, ParseInteger(text, 2, kMaxInt))},
      {"max-queue", kRouter, "N",
       fmt::format("Maximum requests waiting for a first token ({})", defaults.max_queue),
       TANDEM_SET(router.max_queue, ParseInteger(text, 1, kMaxInt))},
      {"health-pools", kRouter, "POOL[,...]",
       "/health fails while one of these is empty (none; under up, those that it runs)",
       TANDEM_SET(router.health_pools, ParsePools(text))},
      {"chat-template", kRouter, "FILE", "Jinja template to use instead of the model's",
       TANDEM_SET(router.chat_template, ParsePath(text))},
  };
}

std::vector<Flag> WorkerFlags(const worker::WorkerOptions& defaults) {
  return {
      {"router", kMembership, "HOST:PORT[,...]",
       fmt::format("The routers' join addresses ({})", defaults.routers.front().ToString()),
       TANDEM_SET(worker.routers, ParsePeers(text))},
      {"device", kDevice, "auto|cpu|cuda", "Where to compute (auto: a GPU, if there is one)",
       TANDEM_SET(worker.engine.device, ParseChoice(text, "auto|cpu|cuda"))},
      {"isa", kDevice, "NAME", "Kernels: avx2, avx512 or reference; on a GPU, sm80 or sm90 (auto)",
       TANDEM_SET(worker.engine.isa, ParseChoice(text, "auto|avx2|avx512|reference|sm80|sm90"))},
      {"threads", kWorker, "N", "Number of compute threads (0: one for each core)",
       TANDEM_SET(worker.engine.threads, ParseInteger(text, 0, 1024))},
      {"weights", kWorker, "stored|int8", "int8 quantizes the weights at load, on a CPU (stored)",
       TANDEM_SET(worker.engine.weights, ParseWorkerWeights(text))},
      {"share-weights", kWorker, "on|off", "Share weights among a machine's CPU workers (on)",
       TANDEM_SET(worker.engine.share_weights, ParseBoolean(text))},
      {"kv-dtype", kWorker, "fp8|bf16", "KV cache format (fp8 for MLA models, else bf16)",
       TANDEM_SET(worker.engine.kv_dtype, ParseChoice(text, "auto|fp8|bf16"))},
      {"kv-memory", kWorker, "SIZE",
       "KV cache size, such as 512MiB (set by the context and free memory)",
       TANDEM_SET(worker.engine.kv_memory, ParseSize(text))},
      {"gpu", kWorker, "N", "GPU index, modulo the GPU count (the rank's number on its host)",
       TANDEM_SET(worker.gpu, ParseInteger(text, 0, kMaxInt))},
      {"device-share", kWorker, "F", "Fraction of the device's memory to use (1; up divides it)",
       TANDEM_SET(worker.engine.device_share, ParseNumber(text, 0.001, 1))},
      {"max-batch", kWorker, "N",
       fmt::format("Maximum sequences in a decode step ({})", defaults.max_batch),
       TANDEM_SET(worker.max_batch, ParseInteger(text, 1, 4096))},
      {"chunk-tokens", kWorker, "N",
       fmt::format("Maximum tokens in a prefill step ({})", defaults.chunk_tokens),
       TANDEM_SET(worker.chunk_tokens, ParseInteger(text, 1, 1 << 16))},
      {"mtp", kWorker, "auto|N",
       "MTP draft tokens in a step; 0 is off (auto: 1, while that is faster)",
       TANDEM_SET(worker.mtp, ParseDraftTokens(text))},
      {"link", kWorker, "auto|rdma|shm|tcp", "Transport for KV from prefill to decode (auto)",
       TANDEM_SET(worker.link.choice, ParseChoice(text, "auto|rdma|shm|tcp"))},
      {"rdma-device", kDevice, "NAME[:PORT]", "The RDMA NIC (the nearest active one)",
       TANDEM_SET(worker.link.rdma.device, Verbatim(text))},
      {"rdma-gid", kDevice, "N", "The NIC's GID index (RoCE v2 with IPv4, if available)",
       TANDEM_SET(worker.link.rdma.gid_index, ParseInteger(text, 0, 255))},
      {"rdma-service-level", kDevice, "N", "InfiniBand's service level for KV (0)",
       TANDEM_SET(worker.link.rdma.service_level, ParseInteger(text, 0, 15))},
      {"rdma-traffic-class", kDevice, "N", "RoCE's traffic class for KV: 4 times the DSCP (0)",
       TANDEM_SET(worker.link.rdma.traffic_class, ParseInteger(text, 0, 255))},
      {"rdma-pkey", kDevice, "N", "The index of InfiniBand's partition key (0)",
       TANDEM_SET(worker.link.rdma.partition_index, ParseInteger(text, 0, 65535))},
      {"rdma-timeout", kDevice, "N", "Retransmit a packet after 4.096 microseconds times 2^N (18)",
       TANDEM_SET(worker.link.rdma.timeout, ParseInteger(text, 1, 31))},
      {"link-address", kWorker, "HOST[:PORT]",
       "Where decode listens for KV (the address that reaches the router)",
       TANDEM_SET(worker.link_address, Address::Parse(text, /*port_optional=*/true))},
      {"metrics", kWorker, "HOST:PORT",
       "Address of the worker's own metrics (a free loopback port)",
       TANDEM_SET(worker.metrics, Address::Parse(text))},
      {"random-weights", kWorker, "", "Use random weights instead of loading them, for benchmarks",
       TANDEM_SET(worker.engine.random_weights, ParseBoolean(text))},
  };
}

std::vector<Flag> UnitFlags(const engine::UnitOptions& defaults) {
  return {
      {"ranks", kWorker, "R", "Number of expert-parallel processes in this worker (1)",
       TANDEM_SET(worker.ranks, ParseInteger(text, 1, kMaxRanks))},
      {"rank", kWorker, "I", "This process's rank (0)",
       TANDEM_SET(worker.rank, ParseInteger(text, 0, kMaxRanks - 1))},
      {"leader", kWorker, "HOST:PORT", "Address at which rank 0 listens for the other ranks",
       TANDEM_SET(worker.leader, ParsePeer(text))},
      {"ranks-per-node", kWorker, "N", "Consecutive ranks that share a machine (all)",
       TANDEM_SET(worker.engine.unit.ranks_per_node, ParseInteger(text, 1, kMaxRanks))},
      {"redundant-experts", kWorker, "N", "Extra copies of hot experts in each layer (0)",
       TANDEM_SET(worker.engine.unit.redundant_experts, ParseInteger(text, 0, 4096))},
      {"rebalance-steps", kWorker, "N",
       fmt::format("Steps between rebalancings of the experts; 0 is never ({})",
                   defaults.rebalance_steps),
       TANDEM_SET(worker.engine.unit.rebalance_steps, ParseInteger(text, 0, kMaxInt))},
      {"rebalance-source", kWorker, "auto|peer|checkpoint",
       "Where a rank reads the experts that move to it (auto: the quicker)",
       TANDEM_SET(worker.engine.unit.rebalance_source, ParseChoice(text, "auto|peer|checkpoint"))},
      {"overlap", kWorker, "auto|on|off", "Overlap two micro-batches (auto: where that is faster)",
       TANDEM_SET(worker.engine.unit.overlap, ParseChoice(text, "auto|on|off"))},
      {"context-parallel", kWorker, "auto|on|off",
       "Spread long prompts over a prefill unit (auto: where that pays)",
       TANDEM_SET(worker.engine.unit.context_parallel, ParseChoice(text, "auto|on|off"))},
      {"dispatch-dtype", kWorker, "fp8|bf16",
       "Format of the all-to-all's dispatch (fp8 between GPUs, else bf16)",
       TANDEM_SET(worker.engine.unit.dispatch_dtype, ParseChoice(text, "auto|fp8|bf16"))},
      {"trace", kWorker, "FILE", "Rank 0 writes a Perfetto trace of the unit's steps to FILE",
       TANDEM_SET(worker.engine.unit.trace_file, ParsePath(text))},
  };
}

std::vector<Flag> ClientFlags(const Settings& defaults) {
  using SeedLimits = std::numeric_limits<int64_t>;
  return {
      {"server", kClient, "HOST:PORT",
       fmt::format("The router's gRPC address ({})", defaults.server.ToString()),
       TANDEM_SET(server, ParsePeer(text))},
      {"json", kReport, "", "Print JSON instead of a table", TANDEM_SET(json, ParseBoolean(text))},
      {"system", kAnswer, "TEXT", "System message", TANDEM_SET(chat.system, Verbatim(text))},
      {"max-tokens", kAnswer, "N", "Maximum output tokens (the rest of the context)",
       TANDEM_SET(chat.max_tokens, ParseInteger(text, 1, kMaxInt))},
      {"temperature", kAnswer, "T", "Sampling temperature; 0 is greedy (the model's; 0 for --ask)",
       TANDEM_SET(chat.temperature, ParseNumber(text, 0, 2))},
      {"seed", kAnswer, "N", "Makes the answer repeatable (random)",
       TANDEM_SET(chat.seed, ParseInteger(text, SeedLimits::min(), SeedLimits::max()))},
  };
}

}  // namespace

std::span<const Flag> AllFlags() {
  static const std::vector<Flag> flags = [] {
    const Settings defaults;
    std::vector<Flag> all;
    for (const std::vector<Flag>& group :
         {GeneralFlags(), ModelFlags(defaults), RouterFlags(defaults.router),
          WorkerFlags(defaults.worker), UnitFlags(defaults.worker.engine.unit),
          ClientFlags(defaults), AccessFlags(), PriceFlags()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    std::ranges::move(BenchFlags(), std::back_inserter(all));
    std::ranges::move(PlanFlags(), std::back_inserter(all));
    return all;
  }();
  return flags;
}

const Flag* FindFlag(std::string_view name, Scopes scopes) {
  const std::span<const Flag> flags = AllFlags();
  const auto found = std::ranges::find_if(
      flags, [&](const Flag& flag) { return flag.name == name && (flag.scopes & scopes) != 0; });
  return found == flags.end() ? nullptr : &*found;
}

std::string EnvironmentName(const Flag& flag) {
  std::string name = "TANDEM_" + absl::AsciiStrToUpper(ToAbsl(flag.name));
  std::ranges::replace(name, '-', '_');
  return name;
}

absl::Status Apply(const FlagValue& value, Settings& settings) {
  if (value.text.empty()) return InvalidArgument("{}: the value is empty", value.origin);
  RETURN_IF_ERROR(Annotate(value.flag->set(value.text, settings), value.origin));
  settings.given.push_back(value);
  return absl::OkStatus();
}

}  // namespace tandem::cli
