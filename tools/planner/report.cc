#include "tools/planner/report.h"

#include <cmath>

#include "tools/common/table.h"
#include "tools/planner/traffic.h"

namespace tandem::planner {
namespace {

Entries ModelEntries(const std::string& name, const Setup& setup) {
  const ModelShape& model = setup.model;
  return {
      Text("name", "name", name),
      Number("parameters", "parameters, billions", model.Parameters(), 1e9),
      Number("bytes_per_weight", "bytes per weight", model.weight_bytes),
      Number("kv_bytes_per_token_bf16", "KV bytes per token in BF16",
             model.layers * model.KvBytes(/*fp8=*/false)),
      Number("kv_bytes_per_token_fp8", "KV bytes per token in FP8",
             model.layers * model.KvBytes(/*fp8=*/true)),
      Text("kv_dtype", "KV is planned in", setup.fp8_kv ? "fp8" : "bf16"),
  };
}

Entries HardwareEntries(const Hardware& hardware) {
  return {
      Text("name", "device", hardware.name),
      Number("memory_bytes", "memory, GB", hardware.memory_bytes, 1e9),
      Number("memory_bytes_per_second", "memory, GB/s", hardware.memory_bandwidth, 1e9),
      Number("bf16_flops", "BF16, TFLOPS", hardware.bf16_flops, 1e12),
      Number("fp8_flops", "FP8, TFLOPS", hardware.fp8_flops, 1e12),
      Number("ranks_per_node", "devices in a node", hardware.ranks_per_node),
      Number("node_bytes_per_second", "link within a node, GB/s",
             If(hardware.node_bandwidth > 0, hardware.node_bandwidth), 1e9),
      Number("network_bytes_per_second", "network, GB/s",
             If(hardware.network_bandwidth > 0, hardware.network_bandwidth), 1e9),
      Number("hour_price_dollars", "dollars per hour", hardware.hour_price),
  };
}

Entries WorkloadEntries(const Workload& load) {
  return {
      Number("requests_per_second", "requests per second", load.rate),
      Number("input_tokens", "mean input tokens", load.input),
      Number("output_tokens", "mean output tokens", load.output),
      Number("cache_hit_ratio", "cache hits, %", load.cached / load.input, 0.01),
      Number("prefill_context_tokens", "mean context of a computed input token",
             load.prefill_context),
      Number("decode_context_tokens", "mean context of an output token", load.decode_context),
  };
}

// The flags that make a worker run as planned. There are none for tensor parallelism.
std::string WorkerFlags(const Pool& pool, const Options& options) {
  const Unit& unit = pool.unit;
  const Setup& setup = *unit.setup;
  if (unit.tp_size() > 1) return "";
  std::string flags =
      fmt::format("--{} {} --kv-dtype {}", unit.prefill ? "chunk-tokens" : "max-batch", pool.batch,
                  setup.fp8_kv ? "fp8" : "bf16");
  if (options.weights == "int8" && !setup.hardware.gpu) flags += " --weights int8";
  if (options.goals.kv_memory) flags += fmt::format(" --kv-memory {:.0f}", pool.memory.kv);
  if (unit.ranks > 1 && options.dispatch_dtype != "auto") {
    flags += " --dispatch-dtype " + options.dispatch_dtype;
  }
  if (unit.prefill && unit.ranks > 1 && setup.context_parallel != "auto") {
    flags += " --context-parallel " + setup.context_parallel;
  }
  if (setup.model.mtp) flags += fmt::format(" --mtp {}", unit.draft_tokens);
  if (unit.ranks > 1) {
    flags += fmt::format(" --ranks {} --ranks-per-node {} --redundant-experts {} --overlap {}",
                         unit.ranks, unit.ranks_in_node(),
                         unit.ExpertsPerRank() * unit.ranks - setup.model.experts,
                         unit.overlap ? "on" : "off");
  }
  return flags;
}

std::optional<AllToAll> AllToAllOf(const Pool& pool) {
  const Unit& unit = pool.unit;
  if (unit.prefill || !unit.expert_parallel()) return std::nullopt;
  const Hardware& hardware = unit.setup->hardware;
  return AllToAllRule(unit.setup->model, pool.batch * (1 + unit.draft_tokens) / 2.0,
                      unit.setup->fp8_dispatch,
                      unit.nodes() > 1 ? hardware.network_bandwidth : hardware.node_bandwidth);
}

Maybe HourCost(const Pool& pool) {
  const Maybe price = pool.unit.setup->hardware.hour_price;
  return If(price.has_value(), scheduler::DeviceCost(pool.devices() * 3600, price.value_or(0)));
}

Entries PoolEntries(const Pool& pool, const Workload& load, const Options& options) {
  const Unit& unit = pool.unit;
  const Hardware& hardware = unit.setup->hardware;
  const double tokens = unit.prefill ? load.input : load.output;
  const double nodes = pool.devices() / hardware.ranks_per_node;
  const double full = pool.capacity() * tokens / nodes;
  const auto rule = AllToAllOf(pool);
  const Maybe cost = HourCost(pool);
  return {
      Text("bound", "bound by", BoundName(pool.bound)),
      Number("units", "units", pool.units),
      Number("ranks", "ranks in a unit", unit.ranks),
      Number("devices", "devices", pool.devices()),
      Number("nodes", "nodes", nodes),
      Number("load_ratio", "load, % of capacity", *load.rate / pool.capacity(), 0.01),
      Number("tokens_per_second_per_node", "tokens/s per node, at this load",
             *load.rate * tokens / nodes),
      Number("planned_tokens_per_second_per_node", "  at the planned utilization",
             full * hardware.assume.utilization.value),
      Number("full_tokens_per_second_per_node", "  at capacity", full),
      Number("latency_ms", "first token, and each later one, ms", pool.latency * 1000),
      Number("latency_alone_ms", "  for a request alone", pool.latency_alone * 1000),
      Number("weight_bytes", "weights of a rank, GB", pool.memory.weights, 1e9),
      Number("buffer_bytes", "buffers of a rank, GB", pool.memory.buffers, 1e9),
      Number("kv_bytes", "KV of a rank, GB", pool.memory.kv, 1e9),
      Number("kv_tokens", "  in tokens", std::floor(pool.memory.kv / unit.KvBytes())),
      Number("experts_per_rank", "experts of a rank",
             If(unit.setup->model.moe_layers > 0, unit.ExpertsPerRank())),
      Number("batch", "tokens, and sequences, in a full step", pool.batch),
      Number("drafts", "", unit.draft_tokens),
      Text("overlap", "", unit.overlap ? "on" : "off"),
      Number("step_ms", "a full step, ms", pool.step.total * 1000),
      Number("step_arithmetic_ms", "  waiting for arithmetic", pool.step.compute * 1000),
      Number("step_memory_ms", "  waiting for memory", pool.step.memory * 1000),
      Number("step_network_ms", "  on the links, hidden or not", pool.step.network * 1000),
      Number("slowest_rank_ratio", "  its slowest rank / its mean rank", pool.slowest_rank_ratio),
      Text("step_bound", "  bound by", BoundName(pool.step.bound)),
      Number("all_to_all_exchange_us", "all-to-all rule: an exchange, microseconds",
             rule ? Maybe(rule->all_to_all_seconds * 1e6) : std::nullopt),
      Number("all_to_all_step_ms", "all-to-all rule: a step, ms",
             rule ? Maybe(rule->step_seconds * 1000) : std::nullopt),
      Number("cost_dollars_per_hour", "dollars per hour", cost),
      Number("cost_dollars_per_million_tokens", "dollars per million of its tokens",
             If(cost.has_value(), cost.value_or(0) * 1e6 / (*load.rate * 3600 * tokens))),
      Text("flags", "", WorkerFlags(pool, options)),
  };
}

Entries MoneyEntries(const scheduler::Prices& prices, const Plan& plan) {
  const Workload& load = plan.load;
  const double requests = *load.rate * 3600;
  const Maybe revenue = scheduler::Revenue(
      prices, {requests * load.input, requests * load.cached, requests * load.output});
  const bool priced = HourCost(plan.decode).has_value();
  const double cost = HourCost(plan.prefill).value_or(0) + HourCost(plan.decode).value_or(0);
  return {
      Number("cost_dollars_per_hour", "cost, dollars per hour", If(priced, cost)),
      Number("revenue_dollars_per_hour", "revenue, dollars per hour", revenue),
      Number("cost_dollars_per_million_output_tokens", "cost per million output tokens, dollars",
             If(priced, cost * 1e6 / (requests * load.output))),
      Number("cost_profit_margin_ratio", "margin over cost, %", scheduler::Margin(revenue, cost),
             0.01),
  };
}

std::vector<Basis> BasisOf(const Options& options, const Setup& setup) {
  constexpr const char* kHardwareSources[] = {"NVIDIA's data sheet", "the hardware file",
                                              "this machine, just now"};
  const Hardware::Source source = setup.hardware.source;
  std::vector<Basis> basis = {
      {"model sizes", "exact", "config.json"},
      options.replay.empty()
          ? Basis{"requests", "assumed", "log-normal lengths, and Poisson arrivals"}
          : Basis{"requests", "measured", "the trace, with its times scaled to the rate"},
      {"hardware rates", source == Hardware::Source::kMeasured ? "measured" : "assumed",
       kHardwareSources[static_cast<int>(source)]},
      {"efficiencies", "assumed", "the table of assumptions; none was measured in this run"}};
  if (setup.model.moe_layers > 0) {
    basis.push_back(
        {"expert loads", "assumed",
         fmt::format("log-normal, with --expert-spread {:g} and --expert-drift {:g}",
                     options.conditions.expert_spread, options.conditions.expert_drift)});
  }
  basis.push_back({"times and throughput", "simulated",
                   "tandem's own router, scheduler and balancer, with a roofline for each rank"});
  return basis;
}

}  // namespace

Report BeginReport(const Options& options, const std::string& model_name, const Setup& setup,
                   Notes notes) {
  return {.inputs = {{"MODEL", {{"model", "VALUE", ModelEntries(model_name, setup)}}},
                     {"HARDWARE", {{"hardware", "VALUE", HardwareEntries(setup.hardware)}}}},
          .basis = BasisOf(options, setup),
          .assumptions = setup.hardware.assume,
          .notes = std::move(notes)};
}

Report MakeReport(const Options& options, const scheduler::Prices& prices,
                  const std::string& model_name, const Setup& setup, const Plan& plan,
                  Notes notes) {
  if (plan.prefill.unit.tp_size() > 1 || plan.decode.unit.tp_size() > 1) {
    notes.insert(notes.begin(),
                 "tandem cannot run this plan. It keeps a model without experts on one device, and "
                 "these units cut each matrix across their ranks (tensor parallelism).");
  }
  if (const int max = setup.model.max_positions; max > 0 && plan.load.longest > max) {
    notes.push_back(fmt::format("A request of {} tokens is past the model's {} positions.",
                                tools::FormatNumber(plan.load.longest), tools::FormatNumber(max)));
  }
  if (options.weights != "stored" && (options.weights != "int8" || setup.hardware.gpu)) {
    notes.push_back(
        fmt::format("These workers do not convert weights: the checkpoint must be in {}.",
                    options.weights == "bf16" ? "BF16" : "FP8"));
  }
  if (options.goals.kv_memory > std::min(plan.prefill.memory.kv, plan.decode.memory.kv)) {
    notes.emplace_back("A rank has less room than --kv-memory. Its flags name what fits.");
  }
  Report report = BeginReport(options, model_name, setup, std::move(notes));
  report.inputs.push_back({"WORKLOAD", {{"workload", "VALUE", WorkloadEntries(plan.load)}}});
  report.results = {{"POOL",
                     {{"prefill", "PREFILL", PoolEntries(plan.prefill, plan.load, options)},
                      {"decode", "DECODE", PoolEntries(plan.decode, plan.load, options)}}},
                    {"MONEY", {{"money", "VALUE", MoneyEntries(prices, plan)}}}};
  for (const Pool* pool : {&plan.prefill, &plan.decode}) {
    const std::string flags = WorkerFlags(*pool, options);
    if (flags.empty()) continue;
    report.lines.push_back(
        fmt::format("Flags of tandem {}: {}", pool->unit.prefill ? "prefill" : "decode", flags));
  }
  return report;
}

}  // namespace tandem::planner
