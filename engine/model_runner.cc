#include "engine/model_runner.h"

#include <algorithm>

#include "engine/micro_batch_schedule.h"
#include "scheduler/overlap.h"

namespace tandem::engine {
namespace {

// The chunks of a step with context parallelism that one rank computes.
std::vector<scheduler::PrefillChunk> ChunksOf(const SpreadStep& step, int rank) {
  std::vector<scheduler::PrefillChunk> chunks;
  std::ranges::copy_if(step.plan.chunks, std::back_inserter(chunks),
                       [&](const auto& chunk) { return chunk.rank == rank; });
  return chunks;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ModelRunner>> ModelRunner::Open(kernels::Device& device,
                                                               const ModelConfig& config,
                                                               Model model, Unit* unit,
                                                               const Options& options) {
  std::unique_ptr<ModelRunner> runner(new ModelRunner(device, std::move(model), unit, options));
  RETURN_IF_ERROR(runner->Allocate(config));
  return runner;
}

absl::Status ModelRunner::Allocate(const ModelConfig& config) {
  using kernels::AllocateTensor;
  const int tokens = options_.max_step_tokens;
  const int count = unit_ != nullptr ? unit_->max_micro_batches() : 1;
  limits_ = {.vocab_size = config.vocab_size, .tokens = tokens};
  penalties_.emplace(device_, config.vocab_size);
  ASSIGN_OR_RETURN(hidden_states_, AllocateTensor(device_, count * tokens, config.hidden_size));
  ASSIGN_OR_RETURN(
      logits_,
      AllocateTensor(device_, std::min(tokens, device_.info().max_sample_rows), config.vocab_size));
  ASSIGN_OR_RETURN(
      const std::span<std::byte> memory,
      unit_ != nullptr ? unit_->scratch() : device_.memory().Allocate(options_.scratch_bytes()));
  const TensorView scratch{reinterpret_cast<float*>(memory.data()), tokens,
                           options_.scratch_columns, options_.scratch_columns};
  for (int i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(
        micro_batches_[i].activations,
        Activations::Allocate(device_, config, hidden_states_.Slice(i * tokens, tokens),
                              Scratch(scratch)));
  }
  if (const MoeConfig* moe = config.moe(); moe != nullptr && unit_ == nullptr) {
    ASSIGN_OR_RETURN(
        local_dispatcher_,
        ep::OpenLocalDispatcher(
            device_, {tokens, config.hidden_size, moe->routing.top_k, moe->routing.num_experts}));
  }
  return absl::OkStatus();
}

void ModelRunner::SetKvCache(KvCache& kv) {
  kv_ = &kv;
  limits_.pages = kv.pool().total();
}

StepMetadata ModelRunner::Describe(const StepInput& input) const {
  StepMetadata own{.sequences = static_cast<int>(input.sequences.size()),
                   .max_drafts = input.max_drafts,
                   .balancer_state = unit_ != nullptr ? unit_->balancer_state() : 0};
  for (const SequenceInput& sequence : input.sequences) {
    own.tokens += static_cast<int>(sequence.tokens.size());
    if (options_.keep_hidden_states || !sequence.samples.empty()) own.needs_hidden_states = 1;
    // The prefill of a resumed answer goes on past the client's prompt.
    if (sequence.start < sequence.prompt_length ||
        sequence.samples.size() < sequence.tokens.size()) {
      own.has_prefill = 1;
    }
  }
  if (unit_ != nullptr) own.last_timed = unit_->last_timed();
  own.max_rank_tokens = own.tokens;
  if (input.spread != nullptr) own.micro_batches = input.spread->plan.micro_batches;
  return own;
}

int ModelRunner::Split(const StepInput& input) const {
  if (input.spread != nullptr) {
    int tokens = 0;
    for (const auto& chunk : ChunksOf(*input.spread, options_.context_exchange->rank())) {
      if (chunk.micro_batch == 0) tokens += chunk.tokens;
    }
    return tokens;
  }
  std::vector<scheduler::TokenRun> runs;
  runs.reserve(input.sequences.size());
  for (const SequenceInput& sequence : input.sequences) {
    runs.push_back({sequence.start, static_cast<int>(sequence.tokens.size())});
  }
  return scheduler::FirstMicroBatchTokens(runs);
}

absl::StatusOr<std::unique_ptr<StepHandle>> ModelRunner::Launch(const StepInput& input,
                                                                const StepMetadata& unit) {
  RETURN_IF_ERROR(CheckStep(input.sequences, static_cast<int>(last_sampled_.size()), limits_));
  if (unit_ != nullptr) RETURN_IF_ERROR(unit_->BeginStep(unit));
  const int micro_batches = unit_ != nullptr ? unit_->micro_batches() : 1;
  ContextExchange* const context = options_.context_exchange;
  TANDEM_CHECK(input.spread == nullptr ||
               (context != nullptr && micro_batches == input.spread->plan.micro_batches));
  if (context != nullptr) RETURN_IF_ERROR(context->BeginStep(input, options_.keep_hidden_states));
  StepRecord& record = last_step_.emplace(
      StepRecord{.unit = unit,
                 .split = micro_batches > 1 ? Split(input) : options_.max_step_tokens,
                 .second_at = options_.max_step_tokens});
  Samples samples = BuildMicroBatches(input, record);

  auto step = std::make_unique<PendingStep>(device_.stream(), unit_, context, samples.rows.size());
  if (unit.tokens > 0) RETURN_IF_ERROR(Forward(input, unit, micro_batches));
  ASSIGN_OR_RETURN(const int32_t* sampled,
                   Sample(samples.rows, samples.requests, step->results(), sampled_ids_,
                          PrepareSampling(input, samples.requests)));
  last_sampled_ = {sampled, samples.rows.size()};
  step->Submit();
  return step;
}

ModelRunner::Samples ModelRunner::BuildMicroBatches(const StepInput& input, StepRecord& record) {
  for (MicroBatch& micro : micro_batches_) {
    micro.batch.Clear();
    micro.token_ids.clear();
    micro.output_indices.clear();
  }
  Samples samples;
  int first_token = 0;
  const ContextExchange* const context = options_.context_exchange;
  std::vector<scheduler::PrefillChunk> chunks;
  if (input.spread != nullptr) chunks = ChunksOf(*input.spread, context->rank());
  TANDEM_CHECK(input.spread == nullptr || chunks.size() == input.sequences.size());
  for (const SequenceInput& sequence : input.sequences) {
    const auto count = static_cast<int>(sequence.tokens.size());
    const scheduler::PrefillChunk* chunk =
        chunks.empty() ? nullptr : &chunks[record.sequences.size()];
    const bool guest =
        chunk != nullptr && input.spread->prompts[chunk->prompt].owner != chunk->rank;
    record.sequences.push_back(
        {first_token, count, sequence.start, sequence.state_slot, sequence.first_page, guest});
    auto request = sequence.samples.begin();

    // Adds the sequence's tokens from `begin` to `end`. The micro-batch's output starts at
    // `first_row`.
    const auto add = [&](MicroBatch& micro, int first_row, int begin, int end) {
      if (begin == end) return;
      if (guest) {
        micro.batch.AddGuest(sequence.start, count, sequence.block_table,
                             context->ContextStart(chunk->micro_batch, chunk->prompt));
      } else {
        micro.batch.Add(sequence.start + begin, end - begin, sequence.prompt_length,
                        sequence.block_table, sequence.state_slot);
      }
      for (int i = begin; i < end; ++i) {
        const size_t samples_before = samples.rows.size();
        for (; request != sequence.samples.end() && request->position == sequence.start + i + 1;
             ++request) {
          samples.rows.push_back(first_row + static_cast<int>(micro.output_indices.size()));
          samples.requests.push_back(*request);
        }
        if (options_.keep_hidden_states || samples.rows.size() > samples_before) {
          micro.output_indices.push_back(static_cast<int>(micro.token_ids.size()));
        }
        const bool placeholder = i == 0 && sequence.previous_sample >= 0;
        micro.token_ids.push_back(placeholder ? ~sequence.previous_sample : sequence.tokens[i]);
      }
    };
    const int before_split = std::clamp(record.split - first_token, 0, count);
    add(micro_batches_[0], 0, 0, before_split);
    add(micro_batches_[1], record.second_at, before_split, count);
    first_token += count;
  }
  return samples;
}

absl::Status ModelRunner::Forward(const StepInput& input, const StepMetadata& unit,
                                  int micro_batches) {
  // The tasks refer to the contexts, so those must stay where they are.
  std::array<std::optional<ForwardContext>, ep::kMaxMicroBatches> contexts;
  std::vector<Task> tasks;
  tasks.reserve(micro_batches);
  for (int i = 0; i < micro_batches; ++i) {
    MicroBatch& micro = micro_batches_[i];
    ASSIGN_OR_RETURN(const ForwardContext prepared, Prepare(micro.batch, i));
    ForwardContext& context = contexts[i].emplace(prepared);
    if (input.spread != nullptr) context.context_exchange = options_.context_exchange;
    // A group is written once the last micro-batch has passed its layer.
    if (i == micro_batches - 1 && input.on_cache_written) {
      context.on_cache_written = &input.on_cache_written;
    }
    ASSIGN_OR_RETURN(const std::span<int32_t> token_ids, micro.token_ids.Upload(device_));
    ASSIGN_OR_RETURN(const std::span<int32_t> indices, micro.output_indices.Upload(device_));
    if (std::ranges::any_of(micro.token_ids, [](int32_t id) { return id < 0; })) {
      device_.elementwise().ResolveTokenIds(token_ids, last_sampled_.data());
    }
    const TensorView output = micro.activations.output.First(static_cast<int>(indices.size()));
    tasks.push_back(
        model_.Forward(context, token_ids, {indices, output, unit.needs_hidden_states != 0}));
  }
  RunInTurns(tasks);
  return absl::OkStatus();
}

BeforeSampling ModelRunner::PrepareSampling(const StepInput& input,
                                            std::span<const SampleRequest> requests) {
  if (std::ranges::none_of(requests, &SamplingParams::penalizes, &SampleRequest::params)) {
    return input.before_sampling;
  }
  return [this, &input](std::span<SampleRequest> all) -> absl::Status {
    if (input.before_sampling) RETURN_IF_ERROR(input.before_sampling(all));
    return penalties_->Prepare(input.sequences, all, last_sampled_.data());
  };
}

absl::StatusOr<ForwardContext> ModelRunner::Prepare(ForwardBatch& batch, int micro_batch) {
  ASSIGN_OR_RETURN(const ForwardBatch::OnDevice uploaded, batch.Upload(device_));
  const ForwardContext context{
      .device = device_,
      .kv = *kv_,
      .dispatcher = unit_ != nullptr ? &unit_->dispatcher() : local_dispatcher_.get(),
      .micro_batch = micro_batch,
      .activations = micro_batches_[micro_batch].activations,
      .attention = uploaded.attention,
      .guests = uploaded.guests};
  model_.SetPositions(context, uploaded.positions);
  return context;
}

absl::StatusOr<const int32_t*> ModelRunner::Sample(std::span<const int32_t> rows,
                                                   std::span<SampleRequest> requests,
                                                   std::span<Sampled> results,
                                                   DeviceBuffer<int32_t>& token_ids,
                                                   const BeforeSampling& before_sampling) {
  ASSIGN_OR_RETURN(const std::span<int32_t> indices, logits_indices_.Upload(device_, rows));
  ASSIGN_OR_RETURN(const std::span<int32_t> ids, token_ids.Get(device_, rows.size()));
  const auto total = static_cast<int>(rows.size());
  for (int first = 0; first < total; first += logits_.rows) {
    const int count = std::min(logits_.rows, total - first);
    const TensorView gathered = activations().normed.First(count);
    device_.elementwise().Gather(hidden_states_, &indices[first], gathered);
    model_.ComputeLogits(device_, gathered, logits_.First(count));
    if (first == 0 && before_sampling) {
      // This starts a GPU on the work so far. It also keeps that work one graph, whichever of the
      // rows have penalties.
      device_.stream().Record();
      RETURN_IF_ERROR(before_sampling(requests));
    }
    device_.sampling().Sample(logits_.First(count), requests.subspan(first, count),
                              results.subspan(first, count), &ids[first]);
  }
  return ids.data();
}

}  // namespace tandem::engine
