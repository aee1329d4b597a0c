#include "engine/forward_batch.h"

namespace tandem::engine {

void ForwardBatch::Clear() {
  guests_.clear();
  guest_block_table_.clear();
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
  AddTokens(start, count, block_table, 0);
}

void ForwardBatch::AddGuest(int start, int count, std::span<const PageId> pages,
                            int context_start) {
  guests_.push_back({.query_start = tokens(),
                     .query_len = count,
                     .context_len = start,
                     .prompt_length = start + count,
                     .block_table_start = static_cast<int32_t>(guest_block_table_.size())});
  for (int page = 0; page < PagesFor(start + count); ++page) {
    guest_block_table_.push_back(context_start + page);
  }
  AddTokens(start, count, pages, start);
}

void ForwardBatch::AddTokens(int start, int count, std::span<const PageId> pages,
                             int first_position) {
  for (int position = start; position < start + count; ++position) {
    const auto page = static_cast<int32_t>(pages[(position - first_position) / kPageTokens]);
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
  if (guests_.empty()) return uploaded;
  ASSIGN_OR_RETURN(uploaded.guests.sequences, guests_.Upload(device));
  ASSIGN_OR_RETURN(uploaded.guests.block_table, guest_block_table_.Upload(device));
  uploaded.guests.host_sequences = guests_;
  return uploaded;
}

}  // namespace tandem::engine
