#include "prefill/step_planner.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "worker/kv_link.h"

namespace tandem::prefill {
namespace {

// The owner computes the last page, which gives the first token and ends the transfer. It also
// computes a resumed answer, and all of a prompt that is scored.
scheduler::ReadyPrompt ReadyPromptOf(const PrefillRequest& request, int owner) {
  const int last_page = (request.sequence.prompt_length - 1) / kPageTokens;
  return {.owner = owner,
          .start = request.computed,
          .tokens = request.computable(),
          .spread_end = request.wants_prompt_logprobs ? 0 : last_page * kPageTokens};
}

template <typename Message>
absl::StatusOr<std::vector<Message>> AllGatherMessages(ep::ProcessGroup& group,
                                                       const Message& own) {
  ASSIGN_OR_RETURN(const std::vector<std::string> parts,
                   group.AllGatherParts(own.SerializeAsString()));
  std::vector<Message> messages(parts.size());
  for (size_t rank = 0; rank < parts.size(); ++rank) {
    if (messages[rank].ParseFromString(parts[rank])) continue;
    return DataLoss("rank {} has sent a {} that cannot be read", rank, own.GetTypeName());
  }
  return messages;
}

}  // namespace

StepPlanner::StepPlanner(const worker::ServiceContext& context, transport::KvSender& sender,
                         OnChunkSent on_chunk_sent)
    : context_(context),
      group_(context.options.engine.unit.group),
      sender_(sender),
      on_chunk_sent_(std::move(on_chunk_sent)) {}

absl::StatusOr<StepPlanner::Offers> StepPlanner::ShareOffers(
    std::span<PrefillRequest* const> ready) {
  Offers offers;
  if (!has_unit()) {
    for (PrefillRequest* request : ready) {
      offers.prompts.push_back({.ready = ReadyPromptOf(*request, 0), .request = request});
    }
    offers.free_pages = {0};
    return offers;
  }
  offer_.set_free_pages(context_.engine.kv().pool().free());
  for (const PrefillRequest* request : ready) {
    const scheduler::ReadyPrompt prompt = ReadyPromptOf(*request, rank());
    cluster::StepOffer::Prompt& offered = *offer_.add_prompts();
    offered.set_attempt(request->id.number);
    offered.set_resumed(request->resumed());
    offered.set_start(prompt.start);
    offered.set_tokens(prompt.tokens);
    offered.set_spread_end(prompt.spread_end);
  }
  ASSIGN_OR_RETURN(const auto all, AllGatherMessages(*group_, std::exchange(offer_, {})));
  for (int owner = 0; owner < std::ssize(all); ++owner) {
    offers.free_pages.push_back(all[owner].free_pages());
    for (int i = 0; i < all[owner].prompts_size(); ++i) {
      const cluster::StepOffer::Prompt& prompt = all[owner].prompts(i);
      offers.prompts.push_back({{owner, prompt.start(), prompt.tokens(), prompt.spread_end()},
                                prompt.attempt(),
                                prompt.resumed(),
                                owner == rank() ? ready[i] : nullptr});
    }
    for (const cluster::StepOffer::SentChunk& sent : all[owner].sent_chunks()) {
      if (sent.owner() != rank()) continue;
      // It may end a request, which must not happen before the step is launched.
      context_.inbox.Post([this, sent] {
        on_chunk_sent_(sent.attempt(),
                       {static_cast<absl::StatusCode>(sent.code()), sent.message()});
      });
    }
  }
  std::ranges::stable_sort(offers.prompts, {}, [](const UnitPrompt& prompt) {
    return std::tuple(!prompt.resumed, prompt.attempt);
  });
  return offers;
}

absl::StatusOr<std::vector<cluster::SpreadChunks>> StepPlanner::ShareChunks(
    const scheduler::PrefillStep& step, std::span<const UnitPrompt> prompts) {
  cluster::SpreadChunks own;
  for (int index = 0; index < std::ssize(step.chunks); ++index) {
    const scheduler::PrefillChunk& chunk = step.chunks[index];
    PrefillRequest* request = prompts[chunk.prompt].request;
    if (request == nullptr || chunk.rank == rank()) continue;
    cluster::SpreadChunks::Chunk& input = (*own.mutable_chunks())[index];
    const auto tokens = std::span(request->sequence.tokens).subspan(chunk.start, chunk.tokens + 1);
    input.mutable_tokens()->Add(tokens.begin(), tokens.end());
    input.set_runs_drafter(request->runs_drafter);
    const int end_page = chunk.end() / kPageTokens;
    if (request->transfer == nullptr || end_page <= request->target.skip_pages()) continue;
    *input.mutable_target() = request->target;
    request->transfer->LeaveToOthers(chunk.start / kPageTokens, end_page);
    ++request->unsent_chunks;
  }
  return AllGatherMessages(*group_, own);
}

absl::Status StepPlanner::Plan(std::span<PrefillRequest* const> ready, worker::Batch& batch) {
  ASSIGN_OR_RETURN(const Offers offers, ShareOffers(ready));
  const std::span<const UnitPrompt> prompts = offers.prompts;
  std::vector<scheduler::ReadyPrompt> ready_prompts;
  ready_prompts.reserve(prompts.size());
  for (const UnitPrompt& prompt : prompts) ready_prompts.push_back(prompt.ready);
  scheduler::PrefillUnit unit = context_.engine.info().prefill;
  unit.chunk_tokens = context_.options.chunk_tokens;
  unit.free_pages = offers.free_pages;
  scheduler::PrefillStep step = scheduler::PlanPrefillStep(ready_prompts, unit);

  const bool spread = step.micro_batches > 0;
  std::vector<cluster::SpreadChunks> inputs;
  if (spread) {
    ASSIGN_OR_RETURN(inputs, ShareChunks(step, prompts));
  }
  std::vector<const scheduler::PrefillChunk*> last_chunks(prompts.size());
  for (int index = 0; index < std::ssize(step.chunks); ++index) {
    const scheduler::PrefillChunk& chunk = step.chunks[index];
    const UnitPrompt& prompt = prompts[chunk.prompt];
    last_chunks[chunk.prompt] = &chunk;
    if (prompt.request != nullptr && !prompt.request->begun()) {
      prompt.request->id.SendComputing();
      prompt.request->prefill_time.emplace();
    }
    if (chunk.rank != rank()) continue;
    if (prompt.request != nullptr) {
      batch.AddPrefill(*prompt.request, chunk.start, chunk.tokens);
    } else {
      RETURN_IF_ERROR(
          AddGuest(prompt, chunk, inputs[prompt.ready.owner].chunks().at(index), batch));
    }
  }
  if (!spread) return absl::OkStatus();

  std::vector<engine::SpreadPrompt> spread_prompts;
  for (size_t i = 0; i < prompts.size(); ++i) {
    PrefillRequest* request = prompts[i].request;
    spread_prompts.push_back({prompts[i].ready.owner});
    if (request == nullptr || last_chunks[i] == nullptr) continue;
    spread_prompts.back().block_table = request->lease.pages();
    if (last_chunks[i]->rank != rank()) batch.AddPrefill(*request, last_chunks[i]->end(), 0);
  }
  batch.SetSpread({std::move(step), std::move(spread_prompts)});
  return absl::OkStatus();
}

absl::Status StepPlanner::AddGuest(const UnitPrompt& prompt, const scheduler::PrefillChunk& chunk,
                                   const cluster::SpreadChunks::Chunk& input,
                                   worker::Batch& batch) {
  // The tokens before the chunk are never read.
  worker::Sequence sequence;
  sequence.tokens.resize(chunk.start);
  sequence.tokens.insert(sequence.tokens.end(), input.tokens().begin(), input.tokens().end());
  sequence.prompt_length = sequence.size();
  sequence.max_length = sequence.size() + 1;
  const auto guest = guests_.emplace_back(std::make_shared<PrefillRequest>(
      worker::AttemptId{nullptr, prompt.attempt}, std::move(sequence)));
  guest->owner = prompt.ready.owner;
  guest->runs_drafter = input.runs_drafter();
  guest->first_page = chunk.start / kPageTokens;
  ASSIGN_OR_RETURN(guest->lease, context_.engine.kv().pool().Reserve(chunk.tokens));
  batch.AddPrefill(*guest, chunk.start, chunk.tokens);
  context_.metrics.CountSpreadTokens(chunk.tokens, input.has_target());
  if (!input.has_target()) return absl::OkStatus();

  guest->owes_kv = true;
  const auto on_sent = [this, &inbox = context_.inbox,
                        weak = std::weak_ptr(guest)](const absl::Status& status) {
    inbox.Post([this, weak, status] {
      if (const auto alive = weak.lock()) OnGuestSent(*alive, status);
    });
  };
  const transport::Target target = worker::ReadTarget(input.target());
  // This rank may lack a kind of link that the owner has.
  if (const absl::Status status = sender_.CheckLinks(target); !status.ok()) {
    on_sent(status);
    return absl::OkStatus();
  }
  guest->transfer = sender_.OpenPart(target, guest->first_page,
                                     worker::TransferBlocks(guest->lease, chunk.tokens),
                                     input.target().mtp() && guest->runs_drafter, on_sent);
  return absl::OkStatus();
}

void StepPlanner::OnGuestSent(PrefillRequest& guest, const absl::Status& status) {
  cluster::StepOffer::SentChunk& sent = *offer_.add_sent_chunks();
  sent.set_owner(*guest.owner);
  sent.set_attempt(guest.id.number);
  sent.set_code(status.raw_code());
  sent.set_message(std::string(Message(status)));
  guest.transfer.reset();
  guest.owes_kv = false;
  DropIfDone(guest);
}

void StepPlanner::OnStepDone(const worker::Batch& batch) {
  for (const worker::BatchEntry& entry : batch.entries()) {
    auto& request = static_cast<PrefillRequest&>(*entry.request);
    if (!request.owner) continue;
    request.ended = true;
    DropIfDone(request);
  }
}

void StepPlanner::DropIfDone(const PrefillRequest& guest) {
  if (!guest.ended || guest.owes_kv) return;
  std::erase_if(guests_, [&](const auto& held) { return held.get() == &guest; });
}

}  // namespace tandem::prefill
