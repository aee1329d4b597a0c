#include "engine/penalties.h"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

// A CPU reads this many counts in the time that it takes to count one token of a history. It
// uploads nothing, so it is faster without counts while the history is short.
constexpr int kCountsReadPerHistoryToken = 32;

}  // namespace

absl::Status Penalties::Prepare(std::span<const SequenceInput> sequences,
                                std::span<SampleRequest> requests, const int32_t* last_sampled) {
  updates_.clear();
  last_tokens_.clear();
  std::vector<SampleRequest*> lacking_last_token;
  for (const SequenceInput& sequence : sequences) {
    TokenCounts* const counts = sequence.token_counts;
    bool is_first = true;
    for (SampleRequest& request : requests.first(sequence.samples.size())) {
      if (!request.params.penalizes()) continue;
      if (sequence.previous_sample >= 0 && std::ssize(request.history) == sequence.start) {
        last_tokens_.push_back(~sequence.previous_sample);
        lacking_last_token.push_back(&request);
      }
      if (counts == nullptr) continue;
      // The later requests' histories end with drafts, which may yet be rejected.
      if (std::exchange(is_first, false)) Update(*counts, request);
      counts->Shorten(request);
    }
    requests = requests.subspan(sequence.samples.size());
  }
  if (!updates_.empty()) device_.sampling().UpdateCounts(updates_, vocab_size_);
  if (last_tokens_.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::span<int32_t> tokens, last_tokens_.Upload(device_));
  device_.elementwise().ResolveTokenIds(tokens, last_sampled);
  for (size_t i = 0; i < tokens.size(); ++i) lacking_last_token[i]->last_token = &tokens[i];
  return absl::OkStatus();
}

void Penalties::Update(TokenCounts& counts, const SampleRequest& request) {
  const auto length = static_cast<int>(request.history.size());
  if (counts.memory_ == nullptr) {
    if (!device_.info().is_gpu && length < vocab_size_ / kCountsReadPerHistoryToken) return;
    counts.memory_ = TakeMemory();
    if (counts.memory_ == nullptr) return;
  }
  const int counted = std::exchange(counts.counted_, length);
  TANDEM_CHECK(counted <= length);
  updates_.push_back({.counts = *counts.memory_,
                      .clear = counted == 0,
                      .tokens = request.history.subspan(counted),
                      .prompt_length = std::max(request.prompt_length - counted, 0)});
}

std::shared_ptr<int32_t*> Penalties::TakeMemory() {
  const auto is_free = [](const auto& piece) { return piece.use_count() == 1; };
  if (const auto free = std::ranges::find_if(memory_, is_free); free != memory_.end()) return *free;
  if (device_is_full_) return nullptr;
  const auto array = kernels::AllocateArray<int32_t>(device_, vocab_size_);
  device_is_full_ = !array.ok();
  return array.ok() ? memory_.emplace_back(std::make_shared<int32_t*>(array->data())) : nullptr;
}

}  // namespace tandem::engine
