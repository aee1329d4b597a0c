#include "transport/page_mover.h"

#include <algorithm>

#include "transport/frames.h"

namespace tandem::transport {

absl::Status PageMover::Move(Stream& stream, Direction direction, const PageRun& run,
                             PageGrant* pages) {
  if (stager_ != nullptr && pages != nullptr) return MoveStaged(stream, direction, run, *pages);
  for (int i = 0; i < run.count; ++i) {
    for (size_t done = 0; done < stand_in_.size();) {
      const auto move_rest = [&](std::span<std::byte> page) {
        return stream.Move(direction, page.subspan(done));
      };
      ASSIGN_OR_RETURN(const size_t moved,
                       pages == nullptr
                           ? move_rest(stand_in_)
                           : pages->WithPage(run.layer, run.first + i, stand_in_, move_rest));
      if (moved == 0) RETURN_IF_ERROR(stream.Wait(direction, kStallTimeout));
      done += moved;
    }
  }
  return absl::OkStatus();
}

absl::Status PageMover::MoveStaged(Stream& stream, Direction direction, const PageRun& run,
                                   PageGrant& pages) {
  const size_t page_bytes = stand_in_.size();
  const int most = stage_pages_;
  if (stage_ == nullptr) {
    ASSIGN_OR_RETURN(stage_, stager_->OpenStage(most * page_bytes));
  }
  const bool sending = direction == Direction::kWrite;
  if (sending) RETURN_IF_ERROR(stage_->AwaitWrites());
  for (int done = 0; done < run.count; done += most) {
    const PageRun part{run.layer, run.first + done, std::min(most, run.count - done)};
    if (sending) RETURN_IF_ERROR(pages.CopyRun(part, *stage_, Stage::Direction::kToHost));
    RETURN_IF_ERROR(
        stream.MoveAll(direction, stage_->buffer().first(part.count * page_bytes), kStallTimeout));
    if (!sending) RETURN_IF_ERROR(pages.CopyRun(part, *stage_, Stage::Direction::kToDevice));
  }
  return absl::OkStatus();
}

}  // namespace tandem::transport
