#include "tools/planner/step.h"

#include <cmath>

#include "tools/planner/traffic.h"

namespace tandem::planner {
namespace {

// Adds up the time of one rank's operations.
class Roofline {
 public:
  explicit Roofline(const Unit& unit)
      : unit_(unit), hardware_(unit.setup->hardware), assume_(hardware_.assume) {}

  // Adds `count` layers in which `tokens` pass through `linears`. Each layer reads `copies` times
  // the weights of `linears`.
  void AddGemms(double count, const Linears& linears, int weight_bytes, double tokens,
                double copies) {
    const double per_rank = count / unit_.tp_size();
    const double bandwidth = hardware_.memory_bandwidth * assume_.memory.value;
    AddOperation(per_rank * 2 * tokens * linears.weights / GemmFlops(weight_bytes),
                 per_rank * copies * linears.weights * weight_bytes / bandwidth);
    // Between GEMMs come norms, RoPE, activation functions, quantization and residual sums. They
    // read and write each GEMM's input and output once more, in BF16.
    time_.memory += per_rank * tokens * linears.activations * 4 / bandwidth;
  }

  void Attention(double count, const StepWork& work) {
    const ModelShape& model = unit_.setup->model;
    const double rate = hardware_.bf16_flops * assume_.attention.value * ComputeFraction();
    double seconds = work.tokens * work.context * model.AttentionFlops(unit_.prefill) / rate;
    if (unit_.prefill) {
      // kv_b_proj for the step's own tokens is already counted among the GEMMs.
      seconds +=
          (work.read - work.tokens) * model.KvExpansionFlops() / GemmFlops(model.weight_bytes);
    }
    const double bytes = work.read * unit_.LayerKvBytes();
    AddOperation(count * seconds / unit_.tp_size(),
                 count * bytes / (hardware_.memory_bandwidth * assume_.kv.value));
  }

  const StepTime& time() const { return time_; }

 private:
  double ComputeFraction() const {
    return unit_.prefill && unit_.overlap ? assume_.overlap.value : 1;
  }

  double GemmFlops(int weight_bytes) const {
    return (weight_bytes == 1 ? hardware_.fp8_flops : hardware_.bf16_flops) * assume_.gemm.value *
           ComputeFraction();
  }

  void AddOperation(double compute, double memory) {
    (compute > memory ? time_.compute : time_.memory) += std::max(compute, memory);
  }

  const Unit& unit_;
  const Hardware& hardware_;
  const Assumptions& assume_;
  StepTime time_;
};

// The expected number of a rank's experts that get a token, when each rank routes `tokens` tokens.
double ActiveExperts(const Unit& unit, double tokens) {
  const double probability = 1.0 * unit.setup->model.top_k / (unit.ExpertsPerRank() * unit.ranks);
  return unit.ExpertsPerRank() * (1 - std::pow(1 - probability, tokens * unit.ranks));
}

}  // namespace

std::string_view BoundName(Bound bound) {
  constexpr std::string_view kNames[] = {"arithmetic", "memory bandwidth", "network", "KV memory",
                                         "latency target"};
  return kNames[static_cast<int>(bound)];
}

StepTime TimeStep(const Unit& unit, const StepWork& work) {
  const ModelShape& model = unit.setup->model;
  // Each MTP pass counts as one more layer. In decode it also runs the LM head.
  const int passes = unit.prefill ? std::min(unit.draft_tokens, 1) : unit.draft_tokens;
  const int layers = model.layers + passes;
  const int moe_layers = model.moe_layers > 0 ? model.moe_layers + passes : 0;
  // Each micro-batch reads the weights again.
  const int micro_batches = unit.overlap ? 2 : 1;
  const int bytes = model.weight_bytes;

  Roofline rank(unit);
  rank.AddGemms(layers, model.Attention(), bytes, work.tokens, micro_batches);
  rank.Attention(layers, work);
  rank.AddGemms(layers - moe_layers, model.Mlp(model.intermediate_size), bytes, work.tokens,
                micro_batches);
  if (moe_layers > 0) {
    rank.AddGemms(moe_layers, model.RouterAndSharedExperts(), bytes, work.tokens, micro_batches);
    rank.AddGemms(moe_layers, model.Mlp(model.moe_intermediate_size), bytes,
                  work.tokens * model.top_k,
                  micro_batches * ActiveExperts(unit, work.tokens / micro_batches));
  }
  rank.AddGemms(unit.prefill ? 1 : 1 + passes,
                {model.LmHeadWeights(), 1.0 * model.hidden_size + model.vocab_size},
                model.LmHeadWeightBytes(), work.sampled, std::min(work.sampled, 1.0));

  StepTime time = rank.time();
  const double communication =
      (unit.expert_parallel() ? moe_layers : layers) * LayerCommunicationSeconds(unit, work.tokens);
  const double exposed = unit.overlap ? 0 : communication;
  const double busy = time.compute + time.memory + exposed;
  time.network = communication + KvTransferSeconds(unit, work.transferred);
  time.total = std::max(busy, time.network);
  if (unit.expert_parallel()) time.total /= unit.setup->hardware.assume.balance.value;
  if (time.network > busy || exposed > std::max(time.compute, time.memory)) {
    time.bound = Bound::kNetwork;
  } else if (time.memory > time.compute) {
    time.bound = Bound::kMemoryBandwidth;
  }
  return time;
}

}  // namespace tandem::planner
