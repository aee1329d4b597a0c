// Fills a rank's batch from the plan for its whole unit. Under context parallelism, that includes
// chunks of other ranks' prompts. The planner holds those as guests until their KV has left.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "prefill/request.h"
#include "tandem/cluster/prefill_step.pb.h"
#include "worker/batch.h"
#include "worker/service.h"

namespace tandem::prefill {

// Only the step loop calls it. The sender must outlive it.
class StepPlanner {
 public:
  // Another rank has sent a chunk of this rank's attempt to decode, or has failed to.
  using OnChunkSent = std::function<void(uint64_t attempt, const absl::Status& status)>;

  // `on_chunk_sent` is called from the inbox.
  StepPlanner(const worker::ServiceContext& context, transport::KvSender& sender,
              OnChunkSent on_chunk_sent);

  bool has_unit() const { return group_ != nullptr; }
  // Whether it has something to tell the other ranks, even if this one has no prompt.
  bool has_news() const { return !offer_.sent_chunks().empty(); }

  // Adds this rank's part of the next step to the empty `batch`. All ranks call it together, and an
  // error means that the unit is lost.
  //   ready: its admitted requests with tokens to compute, in order of priority
  absl::Status Plan(std::span<PrefillRequest* const> ready, worker::Batch& batch);

  // Lets go of the batch's guests, unless their KV is still on its way.
  void OnStepDone(const worker::Batch& batch);

 private:
  struct UnitPrompt {
    scheduler::ReadyPrompt ready;
    uint64_t attempt = 0;
    bool resumed = false;
    // Null on all ranks but its owner.
    PrefillRequest* request = nullptr;
  };
  struct Offers {
    std::vector<UnitPrompt> prompts;
    std::vector<int> free_pages;
  };

  int rank() const { return has_unit() ? group_->rank() : 0; }
  absl::StatusOr<Offers> ShareOffers(std::span<PrefillRequest* const> ready);
  // Tells the other ranks what they need to compute chunks of this rank's prompts, and returns what
  // each rank has told.
  absl::StatusOr<std::vector<cluster::SpreadChunks>> ShareChunks(
      const scheduler::PrefillStep& step, std::span<const UnitPrompt> prompts);
  absl::Status AddGuest(const UnitPrompt& prompt, const scheduler::PrefillChunk& chunk,
                        const cluster::SpreadChunks::Chunk& input, worker::Batch& batch);
  void OnGuestSent(PrefillRequest& guest, const absl::Status& status);
  void DropIfDone(const PrefillRequest& guest);

  const worker::ServiceContext context_;
  // Null for a rank that is alone.
  ep::ProcessGroup* const group_;
  transport::KvSender& sender_;
  const OnChunkSent on_chunk_sent_;
  // Between steps, it collects the chunks that have been sent.
  cluster::StepOffer offer_;
  std::vector<std::shared_ptr<PrefillRequest>> guests_;
};

}  // namespace tandem::prefill
