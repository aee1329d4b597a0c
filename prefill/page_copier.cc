#include "prefill/page_copier.h"

#include <algorithm>

namespace tandem::prefill {

absl::Status PageCopier::Read(engine::PageId page, std::span<std::byte> host) {
  std::vector<std::span<std::byte>> pieces = Blocks(page);
  if (kv_.staging() != nullptr) {
    RETURN_IF_ERROR(EnsureStagingBuffer());
    RETURN_IF_ERROR(staging_->Copy(StagingBuffer::Direction::kToHost, pieces));
    pieces = {staging_->buffer().first(bytes())};
  }
  auto next = host.begin();
  for (const std::span<std::byte> piece : pieces) {
    next = std::copy(piece.begin(), piece.end(), next);
  }
  return absl::OkStatus();
}

absl::Status PageCopier::Write(engine::PageId page, std::span<const std::byte> host) {
  if (kv_.staging() != nullptr) {
    RETURN_IF_ERROR(EnsureStagingBuffer());
    std::copy_n(host.begin(), bytes(), staging_->buffer().begin());
    return staging_->Copy(StagingBuffer::Direction::kToDevice, Blocks(page));
  }
  for (const std::span<std::byte> block : Blocks(page)) {
    std::copy_n(host.begin(), block.size(), block.begin());
    host = host.subspan(block.size());
  }
  return absl::OkStatus();
}

std::vector<std::span<std::byte>> PageCopier::Blocks(engine::PageId page) const {
  std::vector<std::span<std::byte>> blocks;
  for (int group = 0; group < kv_.layout().size(); ++group) {
    if (kv_.layout()[group].paged()) blocks.push_back(kv_.Page(group, page));
  }
  return blocks;
}

absl::Status PageCopier::EnsureStagingBuffer() {
  if (staging_ == nullptr) {
    ASSIGN_OR_RETURN(staging_, kv_.staging()->Allocate(bytes()));
  }
  return absl::OkStatus();
}

}  // namespace tandem::prefill
