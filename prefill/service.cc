#include "prefill/service.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "prefill/request.h"
#include "prefill/step_planner.h"
#include "prefill/tiered_cache.h"
#include "scheduler/prefill.h"
#include "scheduler/routing.h"
#include "worker/batch.h"
#include "worker/grammar/manager.h"
#include "worker/kv_link.h"
#include "worker/request_list.h"
#include "worker/serve.h"
#include "worker/token_report.h"

namespace tandem::prefill {
namespace {

using worker::AttemptId;

// Every entry of this service's batches is a PrefillRequest.
PrefillRequest& RequestOf(const worker::BatchEntry& entry) {
  return static_cast<PrefillRequest&>(*entry.request);
}

class PrefillService final : public worker::Service {
 public:
  PrefillService(const worker::ServiceContext& context, std::unique_ptr<transport::KvSender> sender,
                 std::unique_ptr<DiskTier> disk)
      : context_(context),
        pool_(context.engine.kv().pool()),
        sender_(std::move(sender)),
        cache_(context, std::move(disk)) {}

  void OnRouterJoined(const std::shared_ptr<worker::Outbox>& router) override {
    cache_.publisher().Join(router);
  }

  void OnMessage(const std::shared_ptr<worker::Outbox>& router,
                 const cluster::RouterMessage& message) override {
    if (message.has_prefill()) {
      const AttemptId id{router, message.prefill().attempt()};
      RefuseIfError(id, Enqueue(id, message.prefill()));
    } else if (message.has_send_kv()) {
      const AttemptId id{router, message.send_kv().attempt()};
      RefuseIfError(id, OpenTransfer(id, message.send_kv().target()));
    } else if (message.has_cancel()) {
      Remove({router, message.cancel().attempt()});
    } else if (message.has_vocabulary()) {
      grammars_.SetVocabulary(message.vocabulary());
    }
  }

  void OnRouterLeft(const worker::Outbox& router) override {
    for (const AttemptId& id : requests_.IdsOf(router)) Remove(id);
    cache_.publisher().Leave(router);
  }

  void Schedule(worker::Batch& batch, bool /*requests_in_flight*/) override {
    ++round_;
    grammars_.StartStep();
    for (const auto& [id, error] : requests_.UpdateMasks()) {
      Remove(id);
      id.SendFailed(cluster::Failed::CAUSE_INVALID, Message(error));
    }
    // A prompt with a cache hit takes fewer pages than was planned, so more may fit after it.
    for (int before = -1; admitted_ > before && admitted_ < requests_.size();) {
      before = admitted_;
      for (const int index : scheduler::AdmitToPrefill(Summaries(), pool_.free(), pool_.total())) {
        TryAdmit(requests_[index]);
      }
    }
    cache_.PublishEvents();
    // Alone, planning cannot fail.
    if (!planner_.has_unit()) Plan(batch).IgnoreError();
  }

  bool plans_with_unit() const override { return planner_.has_unit(); }
  bool has_work_for_unit() const override {
    return planner_.has_unit() &&
           (planner_.has_news() || std::ranges::any_of(requests_.view(), &PrefillRequest::ready));
  }
  absl::Status ScheduleWithUnit(worker::Batch& batch) override {
    RETURN_IF_ERROR(Plan(batch));
    // Guests may have taken cached pages.
    cache_.PublishEvents();
    return absl::OkStatus();
  }

  // Each group's finished pages go to the link while the next layer is computed.
  void OnCacheWritten(const worker::Batch& batch, int group) override {
    for (const worker::BatchEntry& entry : batch.entries()) {
      const PrefillRequest& request = RequestOf(entry);
      if (request.transfer) request.transfer->Ready(group, request.FinishedPages(entry.end()));
    }
  }

  void OnStepDone(const worker::Batch& batch) override {
    worker::TokenReport report;
    for (const worker::BatchEntry& entry : batch.entries()) {
      PrefillRequest& request = RequestOf(entry);
      if (request.ended || request.owner) continue;
      if (entry.has_nan) {
        cache_.Discard(request);
        continue;
      }
      cache_.OnComputed(request, entry.end());
      if (entry.samples()) report.AddFirstToken(entry);
    }
    // The KV events go first, since a client's next prompt may come as soon as it has this token.
    cache_.PublishEvents();
    report.Send();
    planner_.OnStepDone(batch);
    for (const worker::BatchEntry& entry : batch.entries()) {
      const PrefillRequest& request = RequestOf(entry);
      if (request.ended) continue;
      if (entry.has_nan) {
        End(request, worker::NanOutputError());
      } else if (entry.samples()) {
        EndIfDone(request);
      }
    }
  }

  worker::Load load() const override {
    worker::Load load{pool_.used(), admitted_, requests_.size() - admitted_};
    for (const PrefillRequest* request : requests_.view()) {
      // What the others will find in the cache is not known yet.
      if (!request->admitted()) continue;
      load.prompt_work_done += scheduler::PromptWork(request->cache_hit_tokens, request->computed);
      load.prompt_work_left += scheduler::PromptWork(request->computed, request->prefill_length);
    }
    return load;
  }

 private:
  absl::Status Plan(worker::Batch& batch) {
    std::vector<PrefillRequest*> ready;
    for (int i = 0; i < requests_.size(); ++i) {
      if (requests_.view()[i]->ready()) ready.push_back(&requests_[i]);
    }
    RETURN_IF_ERROR(planner_.Plan(ready, batch));
    for (const worker::BatchEntry& entry : batch.entries()) RequestOf(entry).due_round = round_ + 1;
    return absl::OkStatus();
  }

  absl::Status Enqueue(const AttemptId& id, const cluster::Prefill& message) {
    if (requests_.Has(id)) return absl::OkStatus();
    ASSIGN_OR_RETURN(auto sequence, worker::Sequence::Read(message.sequence(), message.rank(),
                                                           context_.engine.info()));
    auto request = std::make_shared<PrefillRequest>(id, std::move(sequence));
    const int length = request->prefill_length;
    RETURN_IF_ERROR(worker::CheckFits(length, pool_));
    request->owes_kv = message.sends_kv();
    request->wants_prompt_logprobs = message.sequence().score_prompt();
    cache_.AssignKeys(*request, message.sequence());
    if (const engine::Drafter* drafter = context_.engine.drafter()) {
      // The receiver is not known yet, so it may want the drafter's groups. So may a cached page's
      // next user.
      request->runs_drafter = request->owes_kv || !request->keys.empty();
      if (request->owes_kv) request->AllowDrafts(*drafter, worker::MaxDrafts(context_.options));
    }
    request->reserved_tokens = std::min(request->NextLength(), pool_.total() * kPageTokens);
    RETURN_IF_ERROR(grammars_.Prepare(request->sequence, message.sequence().grammar(),
                                      message.sequence().cache_owner()));
    // A resumed answer goes ahead of the new prompts that have not begun, as it does in decode.
    const auto is_new = [](const PrefillRequest* other) {
      return !other->begun() && !other->resumed();
    };
    const auto queue = requests_.view();
    const auto place = request->resumed() ? std::ranges::find_if(queue, is_new) : queue.end();
    requests_.Insert(static_cast<int>(place - queue.begin()), std::move(request));
    return absl::OkStatus();
  }

  // Sends the pages that earlier steps have finished. OnCacheWritten sends the rest.
  absl::Status OpenTransfer(const AttemptId& id, const cluster::KvTarget& message) {
    PrefillRequest* request = requests_.Find(id);
    if (request == nullptr || !request->lacks_target()) return absl::OkStatus();
    if (!request->begun()) return InvalidArgument("a prompt's KV was asked for before it began");
    const transport::Target target = worker::ReadTarget(message);
    RETURN_IF_ERROR(sender_->CheckLinks(target));
    // The last page travels even to a receiver that has it, so a transfer ends with its prompt.
    const int pages = PagesFor(request->prefill_length);
    if (target.skip_pages < 0 || target.skip_pages >= pages) {
      return InvalidArgument("cannot skip {} of a prompt's {} pages", target.skip_pages, pages);
    }
    request->target = message;
    request->transfer =
        sender_->Open(target, worker::TransferBlocks(request->lease, request->prefill_length),
                      /*with_drafter=*/message.mtp() && request->runs_drafter,
                      [this, &inbox = context_.inbox, id](const absl::Status& status) {
                        inbox.Post([this, id, status] { OnSent(id, status); });
                      });
    // A step in flight has reported all of its groups by now, since it has no drafter.
    for (int group = 0; group < context_.engine.kv().layout().size(); ++group) {
      request->transfer->Ready(group, request->FinishedPages(request->computed));
    }
    return absl::OkStatus();
  }

  void RefuseIfError(const AttemptId& id, const absl::Status& status) {
    if (status.ok()) return;
    Remove(id);
    if (!absl::IsInvalidArgument(status)) return id.SendEnd(status);
    id.SendFailed(cluster::Failed::CAUSE_INVALID, Message(status));
  }

  std::span<const scheduler::Prompt> Summaries() {
    return requests_.Summarize([](const PrefillRequest& request) {
      return scheduler::Prompt{.pages = PagesFor(request.reserved_tokens),
                               .admitted = request.admitted(),
                               .finished = request.computed == request.prefill_length,
                               .lacks_target = request.lacks_target(),
                               .resumed = request.resumed()};
    });
  }

  // The request waits instead if no state slot is free, or another request is computing its prefix.
  void TryAdmit(PrefillRequest& request) {
    if (pool_.free_state_slots() == 0) return;
    engine::PageLease matched = cache_.Match(request);
    const auto computes_prefix = [&](const PrefillRequest* other) {
      const bool starved = other->due_round < round_;
      return TieredCache::ShouldWaitFor(request, matched.size(), *other, starved);
    };
    if (cache_.IsPending(request, matched.size()) &&
        std::ranges::any_of(requests_.view(), computes_prefix)) {
      return;
    }
    cache_.Admit(request, std::move(matched),
                 [this, &inbox = context_.inbox, id = request.id](int pages) {
                   inbox.Post([this, id, pages] { OnLoaded(id, pages); });
                 });
    ++admitted_;
    if (!request.disk_load) request.due_round = round_;
  }

  void OnLoaded(const AttemptId& id, int pages) {
    PrefillRequest* request = requests_.Find(id);
    if (request == nullptr) return;
    cache_.OnLoaded(*request, pages);
    request->due_round = round_ + 1;
  }

  void OnSent(const AttemptId& id, const absl::Status& status) {
    PrefillRequest* request = requests_.Find(id);
    if (request == nullptr) return;
    request->owes_kv = false;
    AfterSending(*request, status);
  }

  // Another rank has sent a chunk. All of a unit's requests come from its leader.
  void OnChunkSent(uint64_t attempt, const absl::Status& status) {
    if (requests_.empty()) return;
    PrefillRequest* request = requests_.Find({requests_.view()[0]->id.router, attempt});
    if (request == nullptr) return;
    --request->unsent_chunks;
    AfterSending(*request, status);
  }

  void AfterSending(const PrefillRequest& request, const absl::Status& status) {
    if (status.ok()) return EndIfDone(request);
    if (absl::IsCancelled(status)) {
      // The receiver has withdrawn its pages. Either the router has cancelled the attempt and
      // ignores this, or decode has preempted it, which costs no try whichever worker reports it
      // first.
      const AttemptId id = request.id;
      Remove(id);
      return id.SendFailed(cluster::Failed::CAUSE_PREEMPTED, Message(status));
    }
    End(request, Annotate(status, "cannot send KV"));
    context_.metrics.CountFailedTransfer();
    spdlog::warn("cannot send KV: {}", Message(status));
  }

  // Either may come first: the KV can leave while the step that wrote it is still in flight.
  void EndIfDone(const PrefillRequest& request) {
    if (!request.has_first_token() || request.owes_kv || request.unsent_chunks > 0) return;
    End(request, absl::OkStatus());
  }

  // Removes the request, and then tells its router.
  void End(const PrefillRequest& request, const absl::Status& status) {
    const AttemptId id = request.id;
    Remove(id);
    id.SendEnd(status);
  }

  void Remove(const AttemptId& id) {
    const std::shared_ptr<PrefillRequest> request = requests_.End(id);
    if (request == nullptr || !request->admitted()) return;
    // The transfer stops now, even if a step in flight keeps the request alive.
    request->transfer.reset();
    cache_.OnEnded(*request);
    --admitted_;
  }

  const worker::ServiceContext context_;
  engine::PagePool& pool_;
  const std::unique_ptr<transport::KvSender> sender_;
  TieredCache cache_;
  StepPlanner planner_{context_, *sender_, std::bind_front(&PrefillService::OnChunkSent, this)};
  worker::GrammarManager grammars_{context_.inbox, context_.engine.info().vocab_size};
  // In order of priority, admitted or not.
  worker::RequestList<PrefillRequest, scheduler::Prompt> requests_;
  int admitted_ = 0;
  // Counts the calls of Schedule.
  int64_t round_ = 0;
};

// Returns null if there is no --disk-cache.
absl::StatusOr<std::unique_ptr<worker::Service>> OpenService(
    const worker::ServiceContext& context) {
  const engine::KvCache& kv = context.engine.kv();
  ASSIGN_OR_RETURN(auto links, worker::OpenKvLinks(context.options, kv, transport::Side::kSender));
  ASSIGN_OR_RETURN(auto disk, TieredCache::OpenDisk(context));
  return std::make_unique<PrefillService>(
      context, std::make_unique<transport::KvSender>(kv.memory(), std::move(links)),
      std::move(disk));
}

}  // namespace

std::unique_ptr<worker::Service> MakeService(const worker::ServiceContext& context,
                                             std::unique_ptr<transport::KvSender> sender) {
  return std::make_unique<PrefillService>(context, std::move(sender), nullptr);
}

absl::Status Serve(const worker::WorkerOptions& options) {
  return worker::Serve(options, {cluster::POOL_PREFILL, options.chunk_tokens, OpenService});
}

}  // namespace tandem::prefill
