#include "decode/service.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/cache_namespace.h"
#include "decode/listen_address.h"
#include "scheduler/decode.h"
#include "worker/batch.h"
#include "worker/grammar/manager.h"
#include "worker/kv_link.h"
#include "worker/prefix_cache.h"
#include "worker/request_list.h"
#include "worker/serve.h"

namespace tandem::decode {
namespace {

using worker::AttemptId;

struct DecodeRequest : worker::Request {
  using Request::Request;

  bool runnable() const { return has_first_token() && has_kv && has_work() && sequence.ready(); }

  // Whether the prompt's KV has arrived. The first token comes separately, through the router.
  bool has_kv = false;
  // It is destroyed before the base's lease, so the link lets go of the pages before they are free.
  std::unique_ptr<transport::Reservation> reservation;
};

class DecodeService final : public worker::Service {
 public:
  DecodeService(const worker::ServiceContext& context,
                std::unique_ptr<transport::KvReceiver> receiver)
      : context_(context), pool_(context.engine.kv().pool()), receiver_(std::move(receiver)) {}

  void OnMessage(const std::shared_ptr<worker::Outbox>& router,
                 const cluster::RouterMessage& message) override {
    if (message.has_reserve()) {
      const AttemptId id{router, message.reserve().attempt()};
      RefuseIfError(id, Enqueue(id, message.reserve()));
    } else if (message.has_start()) {
      const AttemptId id{router, message.start().attempt()};
      RefuseIfError(id, OnFirstToken(id, message.start()));
    } else if (message.has_cancel()) {
      Remove({router, message.cancel().attempt()});
    } else if (message.has_vocabulary()) {
      grammars_.SetVocabulary(message.vocabulary());
    }
  }

  void OnRouterLeft(const worker::Outbox& router) override {
    for (const AttemptId& id : waiting_.IdsOf(router)) Remove(id);
    for (const AttemptId& id : running_.IdsOf(router)) Remove(id);
  }

  void Schedule(worker::Batch& batch, bool requests_in_flight) override {
    grammars_.StartStep();
    for (const auto& [id, error] : running_.UpdateMasks()) RefuseIfError(id, error);
    while (!waiting_.empty() && AdmitNext()) {
    }
    scheduler::NextDecodeBatch(Summaries(), pool_.free(), plan_);
    // Preempting a request that is in flight would free no page yet, and the step in flight may
    // free some by itself. So skip a step, and decide again when it is done.
    if (running_.size() > plan_.keep && requests_in_flight) return;
    while (running_.size() > plan_.keep) {
      PreemptYoungest();
      scheduler::NextDecodeBatch(Summaries(), pool_.free(), plan_);
    }
    for (const int index : plan_.run) {
      DecodeRequest& request = running_[index];
      TANDEM_CHECK(request.lease.GrowTo(request.NextLength()).ok());
      batch.AddDecode(request);
    }
  }

  void OnStepDone(const worker::Batch& batch) override {
    for (const worker::BatchEntry& entry : batch.entries()) {
      const worker::Request& request = *entry.request;
      if (request.ended) continue;
      if (entry.has_nan) {
        cache_.Discard(request);
        End(request, worker::NanOutputError());
      } else if (request.sequence.finished()) {
        End(request, absl::OkStatus());
      }
    }
  }

  worker::Load load() const override { return {pool_.used(), running_.size(), waiting_.size()}; }

 private:
  absl::Status Enqueue(const AttemptId& id, const cluster::Reserve& message) {
    if (waiting_.Has(id) || running_.Has(id)) return absl::OkStatus();
    ASSIGN_OR_RETURN(auto sequence, worker::Sequence::Read(message.sequence(), message.rank(),
                                                           context_.engine.info()));
    auto request = std::make_shared<DecodeRequest>(id, std::move(sequence));
    RETURN_IF_ERROR(worker::CheckFits(request->final_length, pool_));
    RETURN_IF_ERROR(grammars_.Prepare(request->sequence, message.sequence().grammar(),
                                      message.sequence().cache_owner()));
    if (const engine::Drafter* drafter = context_.engine.drafter()) {
      request->AllowDrafts(*drafter, worker::MaxDrafts(context_.options));
    }
    if (cache_.enabled()) {
      const cluster::Sequence& sequence = message.sequence();
      cache_.AssignKeys(*request,
                        cache_.Root(CacheNamespace(sequence.cache_owner(), sequence.cache_salt())));
    }
    // A resumed answer goes ahead of new ones: it has waited once, and its client is in mid-stream.
    const auto queue = waiting_.view();
    const auto place =
        request->resumed() ? std::ranges::find_if_not(queue, &DecodeRequest::resumed) : queue.end();
    waiting_.Insert(static_cast<int>(place - queue.begin()), std::move(request));
    return absl::OkStatus();
  }

  std::span<const scheduler::RunningRequest> Summaries() {
    return running_.Summarize([](const DecodeRequest& request) {
      return scheduler::RunningRequest{.next_length = request.NextLength(),
                                       .final_length = request.final_length,
                                       .pages = request.lease.size(),
                                       .runnable = request.runnable()};
    });
  }

  // Admits the head of the waiting queue if there is room, and tells the router where its KV goes.
  bool AdmitNext() {
    if (pool_.free_state_slots() == 0) return false;
    DecodeRequest& request = waiting_[0];
    const int length = request.prefill_length;
    engine::PageLease prefix = cache_.Match(request);
    const std::optional<int> tokens = scheduler::AdmitToDecode(
        {length, length - request.sequence.prompt_length, request.final_length, prefix.size()},
        Summaries(), {pool_.free(), context_.options.max_batch, preempted_});
    if (!tokens) return false;
    cache_.Allocate(request, std::move(prefix), *tokens);
    request.reservation =
        receiver_->Expect(worker::TransferBlocks(request.lease, length), request.cached_pages,
                          [this, &inbox = context_.inbox, id = request.id](const auto& arrival) {
                            inbox.Post([this, id, arrival] { OnKvArrived(id, arrival); });
                          });

    cluster::WorkerMessage message;
    cluster::Reserved& reserved = *message.mutable_reserved();
    reserved.set_attempt(request.id.number);
    *reserved.mutable_target() = worker::WriteTarget(request.reservation->target());
    reserved.mutable_target()->set_mtp(context_.engine.drafter() != nullptr);
    request.id.router->Send(std::move(message));
    // This starts compiling its grammar. The matcher keeps any error until the next step.
    request.sequence.UpdateMask().IgnoreError();
    running_.PushBack(waiting_.Take(request.id));
    return true;
  }

  absl::Status OnFirstToken(const AttemptId& id, const cluster::Start& start) {
    DecodeRequest* request = running_.Find(id);
    if (request == nullptr || request->has_first_token()) return absl::OkStatus();
    RETURN_IF_ERROR(worker::CheckToken(start.first_token(), context_.engine.info()));
    request->computed = request->prefill_length;
    request->sequence.tokens.push_back(start.first_token());
    const int usable =
        std::min({start.drafts_size(), request->max_drafts, request->sequence.remaining() - 1});
    for (int i = 0; i < usable; ++i) {
      RETURN_IF_ERROR(worker::CheckToken(start.drafts(i), context_.engine.info()));
      request->drafts.push_back(start.drafts(i));
    }
    EndIfFirstTokenIsLast(*request);
    return absl::OkStatus();
  }

  void OnKvArrived(const AttemptId& id, const absl::StatusOr<transport::Arrival>& arrival) {
    DecodeRequest* request = running_.Find(id);
    // A sender that gives up tells the router why, and a report from here must not overtake that
    // reason. The router then cancels the request here.
    if (request == nullptr || absl::IsCancelled(arrival.status())) return;
    if (!arrival.ok()) {
      context_.metrics.CountFailedTransfer();
      spdlog::warn("cannot receive KV: {}", Message(arrival.status()));
      return End(*request, Annotate(arrival.status(), "cannot receive KV"));
    }
    cluster::Transfer transfer;
    transfer.set_link(arrival->link);
    transfer.set_bytes(arrival->bytes);
    transfer.set_seconds(arrival->seconds);
    id.router->CountTransfer(std::move(transfer));
    request->reservation.reset();
    request->has_kv = true;
    // A prefill worker without a drafter leaves the drafter's groups unwritten. Such a request gets
    // no drafts, and its pages are of no use to other requests.
    if (arrival->with_drafter || !context_.engine.kv().layout().has_drafter_groups()) {
      request->runs_drafter = context_.engine.drafter() != nullptr;
      cache_.Insert(*request, static_cast<int>(request->keys.size()));
    } else {
      request->keys.clear();
    }
    EndIfFirstTokenIsLast(*request);
  }

  void EndIfFirstTokenIsLast(const DecodeRequest& request) {
    if (request.has_first_token() && request.has_kv && request.sequence.finished()) {
      End(request, absl::OkStatus());
    }
  }

  void PreemptYoungest() {
    const AttemptId id = running_.End(running_.view().back()->id)->id;
    preempted_ = true;
    context_.metrics.CountPreemption();
    id.SendFailed(cluster::Failed::CAUSE_PREEMPTED, "older requests needed its KV pages");
  }

  // Removes the request, and then tells its router.
  void End(const worker::Request& request, const absl::Status& status) {
    const AttemptId id = request.id;
    Remove(id);
    id.SendEnd(status);
  }

  void RefuseIfError(const AttemptId& id, const absl::Status& status) {
    if (status.ok()) return;
    Remove(id);
    id.SendFailed(cluster::Failed::CAUSE_INVALID, Message(status));
  }

  void Remove(const AttemptId& id) {
    if (!waiting_.End(id) && running_.End(id)) preempted_ = false;
  }

  const worker::ServiceContext context_;
  engine::PagePool& pool_;
  const std::unique_ptr<transport::KvReceiver> receiver_;
  worker::PrefixCache cache_{context_};
  worker::GrammarManager grammars_{context_.inbox, context_.engine.info().vocab_size};
  // Both are in order of priority. Only running requests hold pages.
  worker::RequestList<DecodeRequest> waiting_;
  worker::RequestList<DecodeRequest, scheduler::RunningRequest> running_;
  // True if a request was preempted, and none has ended since.
  bool preempted_ = false;
  scheduler::DecodeBatch plan_;
};

absl::StatusOr<std::unique_ptr<worker::Service>> OpenService(
    const worker::ServiceContext& context) {
  ASSIGN_OR_RETURN(const auto address, ChooseListenAddress(context.options));
  const engine::KvCache& kv = context.engine.kv();
  ASSIGN_OR_RETURN(auto links,
                   worker::OpenKvLinks(context.options, kv, transport::Side::kReceiver));
  ASSIGN_OR_RETURN(auto receiver,
                   transport::KvReceiver::Start(kv.memory(), std::move(links), address));
  return MakeService(context, std::move(receiver));
}

}  // namespace

std::unique_ptr<worker::Service> MakeService(const worker::ServiceContext& context,
                                             std::unique_ptr<transport::KvReceiver> receiver) {
  return std::make_unique<DecodeService>(context, std::move(receiver));
}

absl::Status Serve(const worker::WorkerOptions& options) {
  const int step_tokens = options.max_batch * (1 + worker::MaxDrafts(options));
  return worker::Serve(options, {cluster::POOL_DECODE, step_tokens, OpenService});
}

}  // namespace tandem::decode
