#include "engine/forward_batch.h"

namespace tandem::engine {

void ForwardBatch::Clear() {
  sequences_.clear();
  block_table_.clear();
  slot_mapping_.clear();
  positions_.clear();
}

void ForwardBatch::Add(int start, int count, int prompt_length, std::span<const PageId> block_table,
                       int state_slot) {
  sequences_.push_back({.query_start = tokens(),
                        .query_len = count,
                        .context_len = start,
                        .prompt_length = prompt_length,
                        .block_table_start = static_cast<int32_t>(block_table_.size()),
                        .state_slot = state_slot});
  for (const PageId page : block_table.first(PagesFor(start + count))) {
    block_table_.push_back(static_cast<int32_t>(page));
  }
  for (int position = start; position < start + count; ++position) {
    const auto page = static_cast<int32_t>(block_table[position / kPageTokens]);
    slot_mapping_.push_back(page * kPageTokens + position % kPageTokens);
    positions_.push_back(position);
  }
}

absl::StatusOr<ForwardBatch::OnDevice> ForwardBatch::Upload(kernels::Device& device) {
  OnDevice uploaded;
  ASSIGN_OR_RETURN(uploaded.attention.sequences, sequences_.Upload(device));
  ASSIGN_OR_RETURN(uploaded.attention.block_table, block_table_.Upload(device));
  ASSIGN_OR_RETURN(uploaded.attention.slot_mapping, slot_mapping_.Upload(device));
  ASSIGN_OR_RETURN(uploaded.positions, positions_.Upload(device));
  uploaded.attention.host_sequences = sequences_;
  return uploaded;
}

}  // namespace tandem::engine
