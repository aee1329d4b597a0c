#pragma once

#include <memory>
#include <vector>

#include "transport/pages.h"
#include "transport/stream.h"

namespace tandem::transport {

// Moves pages between memory and a stream, for one thread.
class PageMover {
 public:
  explicit PageMover(const PagedMemory& memory)
      : stager_(memory.stager), stage_pages_(memory.StagePages()), stand_in_(memory.page_bytes) {}

  // Where `pages` is null or revoked, other bytes take their place, so that the stream stays in
  // step for other transfers.
  absl::Status Move(Stream& stream, Direction direction, const PageRun& run, PageGrant* pages);

 private:
  absl::Status MoveStaged(Stream& stream, Direction direction, const PageRun& run,
                          PageGrant& pages);

  Stager* const stager_;
  const int stage_pages_;
  std::vector<std::byte> stand_in_;
  std::unique_ptr<Stage> stage_;
};

}  // namespace tandem::transport
