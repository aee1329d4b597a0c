#include "tools/planner/step.h"

#include <cmath>

#include "tools/planner/traffic.h"

namespace tandem::planner {
namespace {

void AddOperation(StepTime& time, double compute, double memory) {
  (compute > memory ? time.compute : time.memory) += std::max(compute, memory);
}

}  // namespace

std::string_view BoundName(Bound bound) {
  constexpr std::string_view kNames[] = {"arithmetic", "memory bandwidth", "network", "KV memory",
                                         "latency target"};
  return kNames[static_cast<int>(bound)];
}

RankCosts::RankCosts(const Unit& unit) : micro_batches_(unit.overlap ? 2 : 1) {
  const ModelShape& model = unit.setup->model;
  const Hardware& hardware = unit.setup->hardware;
  const Assumptions& assume = hardware.assume;
  // Each MTP pass counts as one more layer. In decode it also runs the LM head.
  const int passes = unit.prefill ? std::min(unit.draft_tokens, 1) : unit.draft_tokens;
  const int layers = model.layers + passes;
  const int moe_layers = model.moe_layers > 0 ? model.moe_layers + passes : 0;
  exchanges_ = unit.expert_parallel() ? moe_layers : layers;

  const double share = unit.prefill && unit.overlap ? assume.overlap.value : 1;
  const auto gemm_flops = [&](int weight_bytes) {
    return (weight_bytes == 1 ? hardware.fp8_flops : hardware.bf16_flops) * assume.gemm.value *
           share;
  };
  const auto gemms = [&](double count, const Linears& linears, int weight_bytes) {
    const double per_rank = count / unit.tp_size();
    const double bandwidth = hardware.memory_bandwidth * assume.memory.value;
    // Between GEMMs come norms, RoPE, activation functions, quantization and residual sums. They
    // read and write each GEMM's input and output once more, in BF16.
    return Gemms{.compute_per_token = per_rank * 2 * linears.weights / gemm_flops(weight_bytes),
                 .memory_per_token = per_rank * linears.activations * 4 / bandwidth,
                 .weights = per_rank * linears.weights * weight_bytes / bandwidth};
  };
  const int bytes = model.weight_bytes;
  dense_ = {gemms(layers, model.Attention(), bytes),
            gemms(layers - moe_layers, model.Mlp(model.intermediate_size), bytes),
            gemms(moe_layers, model.RouterAndSharedExperts(), bytes)};
  lm_head_ = gemms(unit.prefill ? 1 : 1 + passes,
                   {model.LmHeadWeights(), 1.0 * model.hidden_size + model.vocab_size},
                   model.LmHeadWeightBytes());
  if (moe_layers > 0) {
    expert_ = gemms(moe_layers, model.Mlp(model.moe_intermediate_size), bytes);
    slots_ = unit.ExpertsPerRank();
    top_k_ = model.top_k;
    log_unused_ = unit.ranks * std::log1p(-1.0 * top_k_ / (slots_ * unit.ranks));
  }

  const double per_rank = 1.0 * layers / unit.tp_size();
  pair_ = per_rank * model.AttentionFlops(unit.prefill) /
          (hardware.bf16_flops * assume.attention.value * share);
  if (unit.prefill) expansion_ = per_rank * model.KvExpansionFlops() / gemm_flops(bytes);
  kv_read_ = layers * unit.LayerKvBytes() / (hardware.memory_bandwidth * assume.kv.value);
}

void RankCosts::Gemms::AddTo(StepTime& time, double tokens, double copies) const {
  AddOperation(time, tokens * compute_per_token, copies * weights);
  time.memory += tokens * memory_per_token;
}

StepTime RankCosts::Own(const StepWork& work, int micro_batches) const {
  StepTime time;
  if (work.tokens == 0) return time;
  for (const Gemms& gemms : dense_) gemms.AddTo(time, work.tokens, micro_batches);
  lm_head_.AddTo(time, work.sampled, std::min(work.sampled, 1.0));
  // kv_b_proj for the step's own tokens is already counted among the GEMMs.
  AddOperation(time, work.tokens * work.context * pair_ + (work.read - work.tokens) * expansion_,
               work.read * kv_read_);
  return time;
}

StepTime RankCosts::Experts(double tokens) const {
  StepTime time;
  if (slots_ == 0 || tokens == 0) return time;
  // Each micro-batch reads the weights of the experts that get one of its tokens.
  const double active = slots_ * (1 - std::exp(log_unused_ * tokens / micro_batches_));
  expert_.AddTo(time, tokens * top_k_, micro_batches_ * active);
  return time;
}

StepTime WithLinks(const Unit& unit, StepTime time, double communication, double transfer,
                   double fetch) {
  const double exposed = (unit.overlap ? 0 : communication) + fetch;
  const double busy = time.compute + time.memory + exposed;
  time.network = communication + transfer + fetch;
  time.total = std::max(busy, time.network);
  if (time.network > busy || exposed > std::max(time.compute, time.memory)) {
    time.bound = Bound::kNetwork;
  } else if (time.memory > time.compute) {
    time.bound = Bound::kMemoryBandwidth;
  }
  return time;
}

StepTime TimeStep(const Unit& unit, const StepWork& work) {
  const RankCosts costs(unit);
  const StepTime own = costs.Own(work, unit.overlap ? 2 : 1);
  const StepTime experts = costs.Experts(work.tokens);
  StepTime time = WithLinks(
      unit, {.compute = own.compute + experts.compute, .memory = own.memory + experts.memory},
      costs.exchanges() * LayerCommunicationSeconds(unit, work.tokens),
      KvTransferSeconds(unit, work.transferred),
      ContextExchangeSeconds(unit, work.context_sent + work.context_received));
  if (unit.expert_parallel()) time.total /= unit.setup->hardware.assume.balance.value;
  return time;
}

}  // namespace tandem::planner
