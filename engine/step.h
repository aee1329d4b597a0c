// What goes into one step of the engine, and what comes out.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/status.h"
#include "engine/page_pool.h"
#include "engine/token_counts.h"
#include "kernels/sampling.h"
#include "scheduler/prefill_step.h"

namespace tandem::engine {

using kernels::Sampled;
using kernels::SampleRequest;
using kernels::SamplingParams;
using kernels::TokenBias;

// One sequence's part of a step: `tokens` take the positions from `start` on, and the KV of all
// earlier positions is cached. To drop a step's last tokens, start the next step earlier.
struct SequenceInput {
  std::span<const Token> tokens;
  int start = 0;
  // The length of the client's prompt. MLA treats the tokens after it in another form.
  int prompt_length = 0;
  // Enough pages for start + tokens.size() tokens.
  std::span<const PageId> block_table;
  // Each position is in (start, start + tokens.size()], and they ascend. May be empty.
  std::span<const SampleRequest> samples;
  // The sequence's slot in the cache groups of kind kState. Not read if the model has none.
  int state_slot = 0;
  // If not negative, tokens[0] is only a placeholder. The real token is the result with this index
  // in the step before, and is taken on the device, so that step need not have finished.
  // The history of the sample that follows it may then end before it.
  int previous_sample = -1;
  // The sequence's own counts, or null. With them, the history of its first sample with penalties
  // must be the start of all its later histories, in this step and in those to come.
  TokenCounts* token_counts = nullptr;
  // `block_table` leaves out this many leading pages. Only a chunk of another rank's prompt does,
  // since its context comes from that rank.
  int first_page = 0;
};

// A prompt of a step with context parallelism.
struct SpreadPrompt {
  // The rank that holds its pages. After the step, it has the KV of all chunks.
  int owner = 0;
  // Only read on that rank: pages for all of the step's chunks.
  std::span<const PageId> block_table;
};

// A step in which ranks compute chunks of other ranks' prompts. It is the same on all ranks.
struct SpreadStep {
  // A rank's chunks are its StepInput::sequences, in the same order.
  scheduler::PrefillStep plan;
  // By PrefillChunk::prompt.
  std::vector<SpreadPrompt> prompts;
};

// Called once all work but the sampler's has been given to the device, with the sample requests in
// order. It may block, may wait for earlier steps, and may set the requests' masks and histories.
using BeforeSampling = std::function<absl::Status(std::span<SampleRequest> requests)>;

struct StepInput {
  // In a unit this may be empty, since the rank's experts still serve the other ranks.
  std::span<const SequenceInput> sequences;
  // The most tokens that the drafter will be asked to propose for a sequence after this step.
  int max_drafts = 0;
  // Called by Engine::Launch with the index of each of the target model's cache groups, in order,
  // once the step has written the group. On a GPU it is called earlier, as soon as
  // StagingAllocator::LastFence covers those writes. May be empty.
  std::function<void(int group)> on_cache_written;
  // Called by Engine::Launch if the step has samples. Afterwards the engine reads neither the
  // sequences' tokens nor their block tables. May be empty.
  BeforeSampling before_sampling;
  // Null unless a prompt is spread over the unit. It must keep to ModelInfo::prefill.
  const SpreadStep* spread = nullptr;
};

// A decode step that has finished, and how long it took.
struct TimedStep {
  // Counts the unit's timed steps from 1.
  int64_t number = 0;
  double seconds = 0;
  int32_t tokens = 0;
  int32_t micro_batches = 0;

  // The greatest is the latest step, with the time of its slowest rank.
  auto operator<=>(const TimedStep&) const = default;
};

// What the ranks of a unit must agree on before a step, since they all take part in each
// all-to-all. Each rank describes its own input, and the unit's metadata is the merger of all.
// It is trivially copyable, so that it can be all-gathered as bytes.
struct StepMetadata {
  int32_t tokens = 0;
  int32_t sequences = 0;
  int32_t max_drafts = 0;
  // 1 if the hidden states of the last layer are needed, for logits or for the drafter.
  int32_t needs_hidden_states = 0;
  // How far the rebalancing of experts has come. The largest value of any rank counts.
  int32_t balancer_state = 0;
  // The most tokens that any one rank has in the step.
  int32_t max_rank_tokens = 0;
  // 1 or 2 forces the number of micro-batches, and 0 leaves it to the engine. An engine that has no
  // buffers for a second one, as with --overlap off, always runs one.
  int32_t micro_batches = 0;
  // 1 if any sequence is in its prefill.
  int32_t has_prefill = 0;
  // All ranks learn from the same times, and so make the same choices of overlap.
  TimedStep last_timed;

  void Merge(const StepMetadata& other) {
    tokens += other.tokens;
    sequences += other.sequences;
    max_drafts = std::max(max_drafts, other.max_drafts);
    needs_hidden_states = std::max(needs_hidden_states, other.needs_hidden_states);
    balancer_state = std::max(balancer_state, other.balancer_state);
    max_rank_tokens = std::max(max_rank_tokens, other.max_rank_tokens);
    micro_batches = std::max(micro_batches, other.micro_batches);
    has_prefill = std::max(has_prefill, other.has_prefill);
    last_timed = std::max(last_timed, other.last_timed);
  }
};

// Work that has been given to the device. Handles are waited for in the order of their launches,
// on the launching thread, and must not outlive their engine. Destroying one waits for its work.
class StepHandle {
 public:
  virtual ~StepHandle() = default;

  // Blocks until the work is done, and returns its sampled tokens. Call it at most once.
  // An error means that the device or the unit is lost.
  virtual absl::StatusOr<std::vector<Sampled>> Wait() = 0;
};

}  // namespace tandem::engine
