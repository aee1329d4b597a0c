// Speculative decoding: a drafter proposes tokens, and the next step verifies them.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "engine/step.h"

namespace tandem::engine {

// What the drafter is told of one sequence, after the step's drafts have been verified.
struct DraftRequest {
  // The sequence's index in the last step. Requests come in ascending order of it.
  int sequence = 0;
  // The whole sequence, up to the token that follows the last position that is kept. If the step
  // began at `start`, its first tokens.size() - 1 - start positions are kept; that is at least one.
  std::span<const Token> tokens;
  // Enough pages for tokens.size() - 1 + Drafter::ExtraPositions(drafts) tokens.
  std::span<const PageId> block_table;
  // How many tokens to propose, up to the step's `max_drafts`. With 0, the drafter only brings its
  // own cache groups up to date.
  int drafts = 0;
  // How the target model will sample those tokens. Its position is not read, and its mask holds for
  // the first draft alone.
  SampleRequest sampling;
  // If set, it gives the mask in place of `sampling`'s. It may block, so Propose calls it as late
  // as it can, and once if there are drafts.
  std::function<std::span<const uint32_t>()> await_mask;
};

// It belongs to an engine, and only that engine's thread may call it.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // The drafter's cache at a position also depends on this many of the tokens that follow it. A
  // cached page's key must cover them.
  virtual int lookahead_tokens() const = 0;
  // How many positions past the kept ones it writes while it proposes `drafts` tokens.
  virtual int ExtraPositions(int drafts) const = 0;

  // Call it at most once after each Engine::Launch, and before the next. In a unit all ranks must
  // call it, with no requests if need be. It writes the drafter's cache groups, and a sequence can
  // have drafts only if all of its earlier positions came through here. The handle gives each
  // request's drafts, in order. Returns InvalidArgument, having done nothing, for a wrong request.
  virtual absl::StatusOr<std::unique_ptr<StepHandle>> Propose(
      std::span<const DraftRequest> requests) = 0;
};

}  // namespace tandem::engine
