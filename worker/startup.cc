#include "worker/startup.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <vector>

#include "base/stopwatch.h"
#include "kernels/selfcheck.h"
#include "worker/unit/step_barrier.h"

namespace tandem::worker {
namespace {

absl::Status CheckKernels(const engine::EngineOptions& options) {
  ASSIGN_OR_RETURN(const auto report, kernels::SelfCheck(options.device, options.isa));
  for (const kernels::CheckResult& result : report.results) {
    if (result.passed()) continue;
    return Internal(
        "the kernel {} differs from the reference by {:g} on {}, and {:g} is allowed: "
        "try another --isa",
        result.kernel, result.error, report.device, result.tolerance);
  }
  return absl::OkStatus();
}

engine::EngineOptions EngineSettings(const WorkerOptions& options, int max_step_tokens) {
  engine::EngineOptions settings = options.engine;
  settings.max_step_tokens = max_step_tokens;
  settings.max_sequences = options.max_batch;
  settings.mtp = options.mtp != 0;
  return settings;
}

// Logs a line every two seconds.
std::function<void(double)> LoadingLog() {
  return [since_line = Stopwatch()](double share) mutable {
    if (since_line.seconds() < 2) return;
    since_line = {};
    spdlog::info("loading the weights: {:.0f}%", 100 * share);
  };
}

// Runs a short prompt and then one decode token, each followed by the drafter if there is one.
absl::Status WarmUp(engine::Engine& engine, const engine::EngineOptions& options) {
  const int prompt_length = std::min({8, options.max_step_tokens, engine.info().max_positions - 1});
  const std::vector<Token> zeros(prompt_length + 2, 0);
  engine::Drafter* drafter = engine.drafter();
  const int drafts = drafter != nullptr ? 1 : 0;
  const int extra_positions = drafter != nullptr ? drafter->ExtraPositions(drafts) : 0;
  ASSIGN_OR_RETURN(const engine::PageLease lease,
                   engine.kv().pool().Reserve(prompt_length + 1 + extra_positions));
  for (const int start : {0, prompt_length}) {
    const int end = start == 0 ? prompt_length : start + 1;
    const engine::SampleRequest sample{.position = end};
    const engine::SequenceInput sequence{.tokens = std::span(zeros).subspan(start, end - start),
                                         .start = start,
                                         .prompt_length = prompt_length,
                                         .block_table = lease.pages(),
                                         .samples = {&sample, 1},
                                         .state_slot = lease.state_slot()};
    const engine::StepInput input{.sequences = {&sequence, 1}, .max_drafts = drafts};
    ASSIGN_OR_RETURN(const StepBarrier::State unit,
                     StepBarrier::Merge(options.unit.group, {.metadata = engine.Describe(input)}));
    ASSIGN_OR_RETURN(const auto step, engine.Launch(input, unit.metadata));
    RETURN_IF_ERROR(step->Wait().status());
    if (drafter == nullptr) continue;
    const engine::DraftRequest request{
        .tokens = std::span(zeros).first(end + 1), .block_table = lease.pages(), .drafts = drafts};
    ASSIGN_OR_RETURN(const auto proposal, drafter->Propose({&request, 1}));
    RETURN_IF_ERROR(proposal->Wait().status());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFits(const WorkerOptions& options, int max_step_tokens) {
  return engine::Engine::CheckFits(EngineSettings(options, max_step_tokens), options.ranks);
}

absl::StatusOr<std::unique_ptr<engine::Engine>> StartEngine(const WorkerOptions& options,
                                                            int max_step_tokens) {
  const Stopwatch stopwatch;
  engine::EngineOptions settings = EngineSettings(options, max_step_tokens);
  if (!settings.progress) settings.progress = LoadingLog();

  RETURN_IF_ERROR(CheckKernels(settings));
  ASSIGN_OR_RETURN(auto engine, engine::Engine::Load(settings));
  const engine::ModelInfo& model = engine->info();
  const bool has_drafter = engine->drafter() != nullptr;
  if (options.mtp > 0 && !has_drafter) {
    return InvalidArgument("--mtp {} needs an MTP layer, and {} has none", *options.mtp,
                           settings.model.string());
  }
  RETURN_IF_ERROR(Annotate(WarmUp(*engine, settings), "the warm-up step"));
  // Drop the warm-up's figures: its waits for the other ranks are not part of serving.
  engine->TakeExpertReport();
  spdlog::info("loaded {}{} in {:.1f} s on {}: {:.0f} MiB of weights, KV ({}) for {} tokens",
               model.architecture, has_drafter ? " with its MTP layer" : "", stopwatch.seconds(),
               model.device, static_cast<double>(model.weight_bytes) / (1 << 20),
               engine->kv().layout().format(), int64_t{kPageTokens} * engine->kv().pool().total());
  const ModelIdentity& identity = model.identity;
  spdlog::info("the model's digests: config {:.16}, tokenizer {:.16}, weights {:.16}",
               identity.config, identity.tokenizer.empty() ? "none" : identity.tokenizer,
               identity.weights);
  if (!model.unit.empty()) spdlog::info("{}", model.unit);
  return engine;
}

}  // namespace tandem::worker
