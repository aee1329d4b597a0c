#include "engine/mtp_drafter.h"

#include <algorithm>
#include <numeric>

#include "engine/micro_batch_schedule.h"

namespace tandem::engine {
namespace {

// With this prompt length, MLA takes the absorbed form at every position.
constexpr int kNoPrompt = 0;

}  // namespace

bool MtpWeights::AreIn(const Weights& weights, const ModelConfig& config) {
  return config.mtp && weights.Has(config.mtp->prefix + "eh_proj.weight");
}

absl::StatusOr<MtpWeights> MtpWeights::Load(WeightLoader& loader) {
  const LayerConfig& config = *loader.config().mtp;
  const int hidden_size = loader.config().hidden_size;
  MtpWeights mtp;
  ASSIGN_OR_RETURN(mtp.enorm, loader.Norm(config.prefix + "enorm"));
  ASSIGN_OR_RETURN(mtp.hnorm, loader.Norm(config.prefix + "hnorm"));
  ASSIGN_OR_RETURN(mtp.eh_proj,
                   loader.Linear(config.prefix + "eh_proj", hidden_size, 2 * hidden_size));
  ASSIGN_OR_RETURN(mtp.layer, DecoderLayer::Load(loader, config));
  ASSIGN_OR_RETURN(mtp.norm, loader.Norm(config.prefix + "shared_head.norm"));
  return mtp;
}

absl::StatusOr<std::unique_ptr<StepHandle>> MtpDrafter::Propose(
    std::span<const DraftRequest> requests) {
  if (!runner_.last_step()) return FailedPrecondition("a proposal must follow a step");
  RETURN_IF_ERROR(CheckDrafts(*this, requests, runner_.last_step()->sequences,
                              runner_.last_step()->unit.max_drafts, runner_.limits()));
  const StepRecord step = *std::exchange(runner_.last_step(), std::nullopt);
  Unit* const unit = runner_.unit();
  if (unit != nullptr) unit->BeginDrafts(step.unit);

  size_t total = 0;
  for (const DraftRequest& request : requests) total += request.drafts;
  ContextExchange* const context = runner_.context_exchange();
  auto handle = std::make_unique<PendingStep>(runner_.device().stream(), unit, context, total);
  ASSIGN_OR_RETURN(std::vector<Drafting> drafting, CatchUp(requests, step));
  const CacheLayout& layout = runner_.kv().layout();
  for (int group = layout.target_groups(); context != nullptr && group < layout.size(); ++group) {
    context->Gather(runner_.kv().GroupBase(group));
  }

  // The results come draft by draft, and are returned sequence by sequence.
  std::vector<int> order;
  order.reserve(total);
  // In a unit, this rank's experts serve the others for as long as any of them may draft.
  for (int index = 0; unit != nullptr ? index < step.unit.max_drafts : !drafting.empty(); ++index) {
    ASSIGN_OR_RETURN(
        const int32_t* drafted,
        DraftOnce(drafting, index, handle->results().subspan(order.size(), drafting.size())));
    hidden_rows_.clear();
    next_ids_.clear();
    std::vector<Drafting> going_on;
    for (int row = 0; row < std::ssize(drafting); ++row) {
      const Drafting& sequence = drafting[row];
      order.push_back(sequence.first_result + index);
      if (index + 1 == sequence.request->drafts) continue;
      going_on.emplace_back(sequence).input_row = static_cast<int>(next_ids_.size());
      hidden_rows_.push_back(row);
      next_ids_.push_back(~row);
    }
    drafting = std::move(going_on);
    if (!drafting.empty()) RETURN_IF_ERROR(ProjectInput(drafted));
  }
  handle->SetOrder(std::move(order));
  handle->Submit();
  return handle;
}

absl::StatusOr<std::vector<MtpDrafter::Drafting>> MtpDrafter::CatchUp(
    std::span<const DraftRequest> requests, const StepRecord& step) {
  batch_.Clear();
  hidden_rows_.clear();
  next_ids_.clear();
  std::vector<Drafting> drafting;
  int results = 0;
  for (const DraftRequest& request : requests) {
    const SteppedSequence& stepped = step.sequences[request.sequence];
    const std::span<const Token> next = request.tokens.subspan(stepped.start + 1);
    const auto kept = static_cast<int>(next.size());
    if (stepped.guest) {
      // It only writes its KV, and so needs no context.
      batch_.AddGuest(stepped.start, kept, request.block_table, 0);
    } else {
      batch_.Add(stepped.start, kept, kNoPrompt, request.block_table, stepped.state_slot);
    }
    next_ids_.insert(next_ids_.end(), next.begin(), next.end());
    for (int i = 0; i < kept; ++i) hidden_rows_.push_back(step.RowOf(stepped.first_token + i));
    if (request.drafts > 0)
      drafting.push_back({&request, batch_.tokens() - 1, results, stepped.state_slot});
    results += request.drafts;
  }
  if (requests.empty()) return drafting;
  RETURN_IF_ERROR(ProjectInput(nullptr));
  // A position's KV depends on its own input alone, so only those that draft take the whole layer.
  if (batch_.tokens() > std::ssize(drafting)) {
    ASSIGN_OR_RETURN(const ForwardContext context, runner_.Prepare(batch_));
    weights_.layer.WriteKv(context, context.activations.residual.First(batch_.tokens()));
  }
  return drafting;
}

// input = eh_proj(concat(enorm(embed(next token)), hnorm(hidden state)))
absl::Status MtpDrafter::ProjectInput(const int32_t* drafted) {
  kernels::Device& device = runner_.device();
  ASSIGN_OR_RETURN(const std::span<int32_t> rows, hidden_rows_.Upload(device));
  ASSIGN_OR_RETURN(const std::span<int32_t> token_ids, next_ids_.Upload(device));
  if (drafted != nullptr) device.elementwise().ResolveTokenIds(token_ids, drafted);
  const auto tokens = static_cast<int>(rows.size());
  const TensorView x = runner_.activations().normed.First(tokens);
  const auto [both] = runner_.activations().scratch.Split(tokens, std::array{2 * x.cols});

  runner_.model().Embed(device, token_ids, x);
  weights_.enorm(device, x, both.Columns(0, x.cols));
  device.elementwise().Gather(runner_.hidden_states(), rows.data(), x);
  weights_.hnorm(device, x, both.Columns(x.cols, x.cols));
  device.linear().Linear(both,
                         {{weights_.eh_proj.To(runner_.activations().residual.First(tokens))}});
  return absl::OkStatus();
}

absl::StatusOr<const int32_t*> MtpDrafter::DraftOnce(std::span<const Drafting> drafting, int index,
                                                     std::span<Sampled> results) {
  batch_.Clear();
  input_rows_.clear();
  std::vector<SampleRequest> samples;
  samples.reserve(drafting.size());
  for (const Drafting& sequence : drafting) {
    const DraftRequest& request = *sequence.request;
    // The layer's row at position p predicts the token at p + 2.
    const int drafted_position = static_cast<int>(request.tokens.size()) + index;
    batch_.Add(drafted_position - 2, 1, kNoPrompt, request.block_table, sequence.state_slot);
    input_rows_.push_back(sequence.input_row);
    SampleRequest& sample = samples.emplace_back(request.sampling);
    sample.position = drafted_position;
    if (index > 0) sample.mask = {};
  }
  kernels::Device& device = runner_.device();
  ASSIGN_OR_RETURN(const ForwardContext context, runner_.Prepare(batch_));
  ASSIGN_OR_RETURN(const std::span<int32_t> inputs, input_rows_.Upload(device));
  const TensorView hidden_states = runner_.hidden_states().First(batch_.tokens());

  device.elementwise().Gather(context.activations.residual, inputs.data(), hidden_states);
  Task layer = weights_.layer.Forward(context, hidden_states);
  RunInTurns({&layer, 1});
  weights_.norm(device, hidden_states, hidden_states);

  std::vector<int32_t> rows(drafting.size());
  std::iota(rows.begin(), rows.end(), 0);
  const auto awaits_mask = [](const Drafting& each) { return each.request->await_mask != nullptr; };
  BeforeSampling set_masks;
  if (index == 0 && std::ranges::any_of(drafting, awaits_mask)) {
    set_masks = [&](std::span<SampleRequest> requests) {
      for (size_t row = 0; row < drafting.size(); ++row) {
        if (awaits_mask(drafting[row])) requests[row].mask = drafting[row].request->await_mask();
      }
      return absl::OkStatus();
    };
  }
  return runner_.Sample(rows, samples, results, draft_ids_, set_masks);
}

}  // namespace tandem::engine
