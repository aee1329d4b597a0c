// Puts an engine together: the device, the weights, the unit, the runner, the drafter and the KV.
#include "engine/engine.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "engine/config/read_layers.h"
#include "engine/kv_budget.h"
#include "engine/memory_check.h"
#include "engine/model_identity.h"
#include "engine/mtp_drafter.h"
#include "engine/sharing.h"
#include "engine/unit/prefill_unit.h"
#include "kernels/host/machine.h"

namespace tandem::engine {
namespace {

constexpr int kMaxStepTokens = 1 << 16;

absl::StatusOr<kernels::KvDtype> ChooseKvDtype(const ModelConfig& config, const std::string& name) {
  if (name == "auto") return config.DefaultKvDtype();
  if (name == "fp8") return kernels::KvDtype::kFp8;
  if (name == "bf16") return kernels::KvDtype::kBf16;
  return InvalidArgument("--kv-dtype must be auto, fp8 or bf16, not '{}'", name);
}

absl::StatusOr<kernels::Quantization> ChooseQuantization(const std::string& name,
                                                         const kernels::DeviceInfo& device) {
  if (name == "stored") return kernels::Quantization::kAllowInt16;
  if (name != "int8") return InvalidArgument("--weights must be stored or int8, not '{}'", name);
  if (device.has_packed_formats) return kernels::Quantization::kInt8;
  return InvalidArgument("--weights int8 needs --device cpu with AVX2 or AVX-512, not {}",
                         device.arithmetic);
}

absl::StatusOr<std::unique_ptr<Weights>> OpenWeights(const EngineOptions& options,
                                                     const ModelConfig& config) {
  return options.random_weights ? Weights::Random(config) : Weights::Open(options.model);
}

// `config` must outlive the result. The fingerprint finds most changes early, and the balancer's
// checksums find the others.
Balancer::Reopen Reopener(const EngineOptions& options, const ModelConfig& config,
                          const Weights& loaded) {
  return [options, &config, fingerprint = loaded.Fingerprint()] {
    auto weights = OpenWeights(options, config);
    if (weights.ok() && (*weights)->Fingerprint() != fingerprint) {
      weights = DataLoss("{} has changed since it was loaded", options.model.string());
    }
    return weights;
  };
}

// The size in the checkpoint of the tensors that this rank loads.
uint64_t StoredBytes(const Weights& weights, const ModelConfig& config, size_t local_experts) {
  const MoeConfig* moe = config.moe();
  if (moe == nullptr) return weights.Bytes("");
  // A name up to the expert's number matches that matrix of all experts in all layers.
  std::set<std::string> stems;
  for (const MoeTensors& names : moe->tensors) {
    for (const ExpertTensor* tensor : {&names.gate_proj, &names.up_proj, &names.down_proj}) {
      stems.insert(tensor->name.substr(0, tensor->name.find('{')));
    }
  }
  uint64_t routed = 0;
  std::string_view counted = "?";
  for (const std::string& stem : stems) {
    if (stem.starts_with(counted)) continue;
    routed += weights.Bytes(stem);
    counted = stem;
  }
  return weights.Bytes("") - routed + routed / moe->routing.num_experts * local_experts;
}

// What the memory plan and the prefill scheduler go by.
struct SizedRank {
  ModelShape model;
  RankSettings rank;
};

absl::StatusOr<SizedRank> SizeRank(const EngineOptions& options, const ModelConfig& config,
                                   const Weights& weights, int ranks, bool on_gpu) {
  ASSIGN_OR_RETURN(const kernels::KvDtype kv_dtype, ChooseKvDtype(config, options.kv_dtype));
  SizedRank sized{ModelShape::Of(config),
                  {.max_step_tokens = options.max_step_tokens,
                   .mtp = options.mtp && MtpWeights::AreIn(weights, config),
                   .on_gpu = on_gpu,
                   .fp8_kv = kv_dtype == kernels::KvDtype::kFp8,
                   .kv_memory = options.kv_memory,
                   .ranks = ranks,
                   .unit = options.unit}};
  if (options.weights == "int8") sized.model.weight_bytes = 1;
  return sized;
}

absl::Status CheckRoom(const EngineOptions& options, const SizedRank& sized,
                       const kernels::MemoryUsage& usage) {
  DeviceRoom room{.free = static_cast<double>(usage.free)};
  if (sized.rank.on_gpu) {
    room.kept_free = static_cast<double>(usage.free - UsableGpuBytes(usage, options.device_share));
  } else if (options.share_weights) {
    room.shared = static_cast<double>(kernels::SharedMemoryInUse());
  }
  return CheckMemory(sized.model, sized.rank, options.max_sequences, room);
}

class DeviceEngine final : public Engine {
 public:
  absl::Status Open(const EngineOptions& options);

  const ModelInfo& info() const override { return info_; }
  KvCache& kv() override { return *kv_; }
  Drafter* drafter() override { return drafter_.get(); }
  ExpertReport TakeExpertReport() override { return unit_ ? unit_->TakeReport() : ExpertReport(); }
  StepMetadata Describe(const StepInput& input) override { return runner_->Describe(input); }
  absl::StatusOr<std::unique_ptr<StepHandle>> Launch(const StepInput& input,
                                                     const StepMetadata& unit) override {
    return runner_->Launch(input, unit);
  }

 private:
  struct LoadedWeights {
    Model model;
    std::optional<MtpWeights> mtp;
  };

  absl::StatusOr<LoadPlan> PlanLoad(const EngineOptions& options, kernels::KvDtype kv_dtype) const;
  // Completes `info_.identity`, and returns the name that Identity::fingerprint describes.
  absl::StatusOr<std::string> IdentifyWeights(const EngineOptions& options, const Weights& weights);
  void ShareWeights(const std::string& name, LoadPlan& plan);
  absl::Status FillInfo(const EngineOptions& options, const Weights& weights,
                        const std::string& name);
  absl::StatusOr<LoadedWeights> LoadWeights(const EngineOptions& options, WeightLoader& loader,
                                            bool with_mtp) const;
  // Sets `info_.prefill`, and opens the exchange of context if prompts can be spread.
  absl::Status SetUpPrefill(const EngineOptions& options, const SizedRank& sized,
                            const CacheLayout& layout);
  // Allocates all but the weights and the KV cache.
  absl::Status OpenRunner(const EngineOptions& options, WeightLoader& loader,
                          const Weights& weights, LoadedWeights loaded);

  // Members are destroyed from the last to the first, and each may refer to those above it.
  ModelConfig config_;
  std::unique_ptr<SharedWeights> shared_weights_;
  std::unique_ptr<transport::SharedMemoryFile> cpu_sharing_table_;
  std::unique_ptr<kernels::Device> device_;
  std::deque<LayerExperts> experts_;
  // Null for a rank that is alone, unless its options need the all-to-all dispatcher.
  std::unique_ptr<Unit> unit_;
  // Null for a rank that spreads no prompts.
  std::unique_ptr<ContextExchange> context_exchange_;
  std::unique_ptr<KvCache> kv_;
  std::unique_ptr<ModelRunner> runner_;
  std::unique_ptr<Drafter> drafter_;
  ModelInfo info_;
};

absl::StatusOr<LoadPlan> DeviceEngine::PlanLoad(const EngineOptions& options,
                                                kernels::KvDtype kv_dtype) const {
  LoadPlan plan{.kv_dtype = kv_dtype,
                .share_experts = !Unit::IsNeeded(options.unit, config_),
                .checksum_experts = Unit::Rebalances(options.unit)};
  ASSIGN_OR_RETURN(plan.local_experts, Unit::InitialExperts(options.unit, config_));
  ASSIGN_OR_RETURN(plan.quantization, ChooseQuantization(options.weights, device_->info()));
  return plan;
}

absl::StatusOr<std::string> DeviceEngine::IdentifyWeights(const EngineOptions& options,
                                                          const Weights& weights) {
  ASSIGN_OR_RETURN(info_.identity.weights, weights.Digest({}));
  const std::string fingerprint = ModelFingerprint(config_, weights);
  info_.fingerprint = WithQuantization(fingerprint, options);
  std::string name = WithQuantization(ExactName(fingerprint, info_.identity), options);
  // The ranks compared their models when they met, but a file may have been replaced since.
  if (options.unit.group != nullptr) {
    RETURN_IF_ERROR(CheckRanksAgree(*options.unit.group, name, info_.identity));
  }
  return name;
}

void DeviceEngine::ShareWeights(const std::string& name, LoadPlan& plan) {
  auto shared = SharedWeights::Open(
      fmt::format("{} {} {}", name, device_->info().arithmetic, plan.share_experts));
  if (!shared.ok()) {
    spdlog::warn("keeping its own copy of the weights: {}", Message(shared.status()));
    return;
  }
  shared_weights_ = *std::move(shared);
  plan.shared = &shared_weights_->arena();
}

absl::Status DeviceEngine::FillInfo(const EngineOptions& options, const Weights& weights,
                                    const std::string& name) {
  const kernels::DeviceInfo& device = device_->info();
  const auto origin = [&](const std::string& model) {
    return fmt::format("{} {}{}", model, device.arithmetic,
                       unit_ && unit_->dispatches_fp8() ? " fp8-dispatch" : "");
  };
  info_.architecture = config_.model_type;
  info_.device = device.description;
  info_.vocab_size = config_.vocab_size;
  info_.max_positions = config_.max_positions;
  info_.kv_origin = origin(name);
  info_.asynchronous = device.is_gpu;
  if (unit_) {
    info_.max_tokens_without_waits = unit_->safe_tokens();
    info_.unit = unit_->description();
  }
  if (!options.digest_weights) return absl::OkStatus();
  ASSIGN_OR_RETURN(info_.checkpoint, NamesOf(config_, weights, info_.identity));
  info_.format1_kv_origin = origin(WithQuantization(info_.checkpoint.format1, options));
  return absl::OkStatus();
}

absl::StatusOr<DeviceEngine::LoadedWeights> DeviceEngine::LoadWeights(const EngineOptions& options,
                                                                      WeightLoader& loader,
                                                                      bool with_mtp) const {
  const int layers = static_cast<int>(config_.layers.size()) + (with_mtp ? 1 : 0);
  const auto report = [&](int done) {
    if (options.progress) options.progress(static_cast<double>(done) / layers);
  };
  LoadedWeights loaded;
  ASSIGN_OR_RETURN(loaded.model, Model::Load(loader, report));
  if (with_mtp) {
    ASSIGN_OR_RETURN(loaded.mtp, MtpWeights::Load(loader));
  }
  report(layers);
  return loaded;
}

absl::Status DeviceEngine::SetUpPrefill(const EngineOptions& options, const SizedRank& sized,
                                        const CacheLayout& layout) {
  const int cores = options.threads > 0 ? options.threads : kernels::UsableCores();
  info_.prefill = PrefillUnitOf(sized.model, sized.rank, cores);
  if (sized.rank.ranks == 1 || !options.unit.by_node) return absl::OkStatus();
  // All ranks must make the same plans, but they may differ in --threads and --kv-memory.
  ep::ProcessGroup& group = *options.unit.group;
  ASSIGN_OR_RETURN(const std::vector<int> all_cores, ep::AllGather(group, cores));
  info_.prefill = PrefillUnitOf(sized.model, sized.rank, std::ranges::min(all_cores));
  int& pages = info_.prefill.exchange_pages;
  ASSIGN_OR_RETURN(const std::vector<int> all_pages, ep::AllGather(group, pages));
  const size_t block_bytes = layout[0].block_bytes();
  const auto is_alike = [&](const CacheGroup& each) { return each.block_bytes() == block_bytes; };
  pages = std::ranges::all_of(layout.groups(), is_alike) ? std::ranges::min(all_pages) : 0;
  if (pages == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(context_exchange_, ContextExchange::Open(*device_, *options.unit.group,
                                                            {RanksOf(options.unit), pages,
                                                             static_cast<int>(block_bytes)}));
  return absl::OkStatus();
}

absl::Status DeviceEngine::OpenRunner(const EngineOptions& options, WeightLoader& loader,
                                      const Weights& weights, LoadedWeights loaded) {
  const ModelRunner::Options runner{
      .max_step_tokens = options.max_step_tokens,
      .keep_hidden_states = loaded.mtp.has_value(),
      .scratch_columns =
          std::max(loaded.model.scratch_columns(),
                   loaded.mtp ? MtpDrafter::ScratchColumns(*loaded.mtp, config_.hidden_size) : 0),
      .context_exchange = context_exchange_.get()};
  if (Unit::IsNeeded(options.unit, config_) && !experts_.empty()) {
    ASSIGN_OR_RETURN(
        unit_, Unit::Open(options.unit, loader, options.max_step_tokens, runner.scratch_bytes(),
                          Reopener(options, config_, weights)));
  }
  ASSIGN_OR_RETURN(
      runner_, ModelRunner::Open(*device_, config_, std::move(loaded.model), unit_.get(), runner));
  if (loaded.mtp) drafter_ = std::make_unique<MtpDrafter>(*std::move(loaded.mtp), *runner_);
  return absl::OkStatus();
}

absl::Status DeviceEngine::Open(const EngineOptions& options) {
  ASSIGN_OR_RETURN(IdentifiedConfig model, ReadIdentifiedConfig(options.model));
  config_ = std::move(model.config);
  info_.identity = std::move(model.identity);
  ASSIGN_OR_RETURN(const kernels::KvDtype kv_dtype, ChooseKvDtype(config_, options.kv_dtype));
  ASSIGN_OR_RETURN(device_, kernels::OpenDevice(options.device, options.isa, options.threads));
  if (device_->info().has_packed_formats) cpu_sharing_table_ = ShareCores(*device_);
  ASSIGN_OR_RETURN(const std::unique_ptr<Weights> weights, OpenWeights(options, config_));
  const int layers = static_cast<int>(config_.layers.size());
  if (weights->Bytes(LayerPrefix(layers + (config_.mtp ? 1 : 0))) > 0) {
    spdlog::warn("the checkpoint has more layers than the {} of config.json", layers);
  }

  ASSIGN_OR_RETURN(LoadPlan plan, PlanLoad(options, kv_dtype));
  ASSIGN_OR_RETURN(const SizedRank sized, SizeRank(options, config_, *weights,
                                                   RanksOf(options.unit), device_->info().is_gpu));
  const kernels::MemoryUsage before = device_->memory().Usage();
  RETURN_IF_ERROR(CheckRoom(options, sized, before));

  ASSIGN_OR_RETURN(const std::string name, IdentifyWeights(options, *weights));
  if (options.share_weights && device_->info().has_packed_formats) ShareWeights(name, plan);
  WeightLoader loader(config_, *weights, *device_, std::move(plan), experts_);
  const bool with_mtp = sized.rank.mtp;
  absl::StatusOr<LoadedWeights> loaded = LoadWeights(options, loader, with_mtp);
  if (absl::IsResourceExhausted(loaded.status()) && !options.random_weights) {
    const uint64_t needed = StoredBytes(*weights, config_, loader.plan().local_experts.size());
    return Annotate(loaded.status(),
                    fmt::format("the weights need about {} MiB as stored, and {} MiB were free",
                                needed >> 20, before.free >> 20));
  }
  RETURN_IF_ERROR(loaded.status());

  const uint64_t held = device_->memory().Usage().held;
  CacheLayout layout(config_.CacheGroups(kv_dtype, with_mtp));
  RETURN_IF_ERROR(SetUpPrefill(options, sized, layout));
  RETURN_IF_ERROR(OpenRunner(options, loader, *weights, *std::move(loaded)));
  info_.buffer_bytes = device_->memory().Usage().held - held;
  const auto scratch = static_cast<uint64_t>(PlanMemory(sized.model, sized.rank).kernel_scratch);
  ASSIGN_OR_RETURN(kv_, AllocateKvCache(options, config_, std::move(layout), *device_, scratch));
  runner_->SetKvCache(*kv_);

  info_.weight_bytes = loader.bytes();
  return FillInfo(options, *weights, name);
}

}  // namespace

absl::Status Engine::CheckFits(const EngineOptions& options, int ranks) {
  ASSIGN_OR_RETURN(const IdentifiedConfig model, ReadIdentifiedConfig(options.model));
  ASSIGN_OR_RETURN(const std::unique_ptr<Weights> weights, OpenWeights(options, model.config));
  const bool on_gpu = kernels::WantsGpu(options.device, options.isa);
  const uint64_t free = on_gpu ? kernels::GpuMemoryBytes() : kernels::AvailableMemory();
  // Load says why there is no GPU.
  if (on_gpu && free == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const SizedRank sized, SizeRank(options, model.config, *weights, ranks, on_gpu));
  return CheckRoom(options, sized, {.total = free, .free = free});
}

absl::StatusOr<Identity> Engine::Identify(const EngineOptions& options) {
  ASSIGN_OR_RETURN(const IdentifiedCheckpoint model,
                   OpenCheckpoint(options.model, options.random_weights));
  const ModelConfig& config = model.config;
  ASSIGN_OR_RETURN(const kernels::KvDtype kv_dtype, ChooseKvDtype(config, options.kv_dtype));
  const std::string name = ExactName(ModelFingerprint(config, *model.weights), model.identity);
  return Identity{WithQuantization(name, options),
                  CacheLayout(config.CacheGroups(kv_dtype, /*with_mtp=*/false)).format(),
                  kernels::WantsGpu(options.device, options.isa)};
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Load(const EngineOptions& options) {
  if (options.max_step_tokens < 1 || options.max_step_tokens > kMaxStepTokens) {
    return InvalidArgument("a step takes from 1 to {} tokens, not {}", kMaxStepTokens,
                           options.max_step_tokens);
  }
  auto engine = std::make_unique<DeviceEngine>();
  RETURN_IF_ERROR(engine->Open(options));
  return engine;
}

}  // namespace tandem::engine
