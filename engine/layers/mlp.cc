#include "engine/layers/mlp.h"

#include <optional>

namespace tandem::engine {
namespace {

class DenseMlp final : public Mlp {
 public:
  explicit DenseMlp(const kernels::Mlp& weights) : weights_(weights) {}

  Task Forward(const ForwardContext& context, TensorView x, TensorView out) const override {
    // A trace counts all that every token goes through as shared.
    context.TraceStage("shared");
    if (x.rows > 0) context.device.linear().AddMlp(x, weights_, out);
    co_return;
  }

 private:
  kernels::Mlp weights_;
};

class Moe final : public Mlp {
 public:
  absl::Status Load(WeightLoader& loader, const MoeConfig& config, const std::string& prefix) {
    routing_ = config.routing;
    const MoeTensors& names = loader.SpellingOf(config, prefix);
    ASSIGN_OR_RETURN(router_.weights, loader.F32Matrix(prefix + names.router, routing_.num_experts,
                                                       loader.config().hidden_size));
    if (!names.router_bias.empty()) {
      ASSIGN_OR_RETURN(correction_bias_,
                       loader.Vector(prefix + names.router_bias, routing_.num_experts));
    }
    if (config.shared_intermediate_size > 0) {
      ASSIGN_OR_RETURN(shared_experts_,
                       loader.Mlp(prefix + names.shared_experts, config.shared_intermediate_size));
    }
    ASSIGN_OR_RETURN(experts_,
                     loader.Experts({prefix, names, routing_.num_experts, config.intermediate_size,
                                     loader.config().hidden_size}));
    return absl::OkStatus();
  }

  Task Forward(const ForwardContext& context, TensorView x, TensorView out) const override {
    kernels::Device& device = context.device;
    ep::TokenDispatcher& dispatcher = *context.dispatcher;
    const int micro_batch = context.micro_batch;
    const TensorView router_logits = context.activations.router_logits.First(x.rows);
    const kernels::TopK& topk = context.activations.topk;

    device.linear().Linear(x, {{router_.To(router_logits)}});
    device.moe().SelectExperts(router_logits, correction_bias_, routing_, topk);
    dispatcher.StartDispatch(micro_batch, experts_->index, x, topk, experts_->map);
    co_await Yield();

    device.moe().RunExperts(experts_->local, dispatcher.WaitDispatch(micro_batch));
    dispatcher.StartCombine(micro_batch);
    co_await Yield();

    // The shared experts run during the combine, since that carries more than the dispatch.
    context.TraceStage("shared");
    if (shared_experts_ && x.rows > 0) device.linear().AddMlp(x, *shared_experts_, out);
    dispatcher.WaitCombine(micro_batch, out);

    // These rounds do not pause, since the other micro-batch must not overtake this one.
    while (dispatcher.StartNextRound(micro_batch)) {
      device.moe().RunExperts(experts_->local, dispatcher.WaitDispatch(micro_batch));
      dispatcher.StartCombine(micro_batch);
      dispatcher.WaitCombine(micro_batch, out);
    }
  }

 private:
  kernels::RoutingConfig routing_;
  LinearWeights router_;
  const float* correction_bias_ = nullptr;
  std::optional<kernels::Mlp> shared_experts_;
  const LayerExperts* experts_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Mlp>> LoadMlp(WeightLoader& loader, const MlpConfig& config,
                                             const std::string& prefix) {
  ASSIGN_OR_RETURN(const kernels::Mlp weights,
                   loader.Mlp(prefix + "mlp", config.intermediate_size));
  return std::make_unique<DenseMlp>(weights);
}

absl::StatusOr<std::unique_ptr<Mlp>> LoadMlp(WeightLoader& loader, const MoeConfig& config,
                                             const std::string& prefix) {
  auto moe = std::make_unique<Moe>();
  RETURN_IF_ERROR(moe->Load(loader, config, prefix));
  return moe;
}

}  // namespace tandem::engine
