#include "transport/courier.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

namespace tandem::transport {
namespace {

constexpr std::chrono::seconds kRetireAfter{60};

}  // namespace

Courier::Courier(const PagedMemory& memory, Links links, std::vector<Endpoint> endpoints,
                 const std::vector<Detour>& detours, bool threaded)
    : memory_(memory),
      links_(std::move(links)),
      endpoints_(std::move(endpoints)),
      order_(endpoints_) {
  for (const Detour& detour : detours) {
    if (std::erase(order_, detour.barren) == 0) continue;
    order_.push_back(detour.barren);
    carried_ = detour.carried;
  }
  if (threaded) thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

Courier::~Courier() {
  thread_.request_stop();
  const std::lock_guard lock(mutex_);
  if (outlet_ != nullptr) outlet_->Interrupt();
}

bool Courier::retired() {
  const std::lock_guard lock(mutex_);
  return retired_;
}

std::optional<Endpoint> Courier::barren() {
  const std::lock_guard lock(mutex_);
  return unproven_;
}

bool Courier::Take(const std::shared_ptr<Shipment>& shipment) {
  const std::lock_guard lock(mutex_);
  if (retired_) return false;
  // The receiver may have started again at the same address since the last transfer.
  if (open_.empty()) jobs_.push_back({Job::Kind::kRedialIfClosed});
  open_.push_back(shipment);
  wake_.notify_one();
  return true;
}

void Courier::Send(const std::shared_ptr<Shipment>& shipment, const PageRun& run) {
  Queue({Job::Kind::kSend, shipment, run});
}

void Courier::End(const std::shared_ptr<Shipment>& shipment) { Queue({Job::Kind::kEnd, shipment}); }

void Courier::Queue(Job job) {
  {
    const std::lock_guard lock(mutex_);
    if (!retired_) jobs_.push_back(std::move(job));
  }
  wake_.notify_one();
}

void Courier::Run(const std::stop_token& stop) {
  while (!retired()) {
    if (AwaitWork(stop)) {
      Work();
    } else {
      Retire(Unavailable("the sender is closing"));
    }
  }
}

bool Courier::AwaitWork(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const bool has_job = wake_.wait_for(lock, stop, kRetireAfter, [&] { return !jobs_.empty(); });
  // Under the same lock, so that no shipment is taken that would only fail.
  retired_ = stop.stop_requested() || (!has_job && open_.empty());
  return !retired_;
}

bool Courier::Work() {
  std::unique_lock lock(mutex_);
  if (jobs_.empty()) return false;
  const Job job = std::move(jobs_.front());
  jobs_.pop_front();
  lock.unlock();
  if (const absl::Status status = Do(job); !status.ok()) Retire(status);
  return true;
}

void Courier::Retire(const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  retired_ = true;
  outlet_.reset();
  jobs_.clear();
  const auto failed = std::exchange(open_, {});
  if (failed.empty()) unproven_.reset();
  lock.unlock();
  if (unproven_) {
    spdlog::warn("{} to {} connected, but carried no KV: {}", unproven_->link, unproven_->address,
                 Message(reason));
  }
  for (const auto& shipment : failed) shipment->on_sent(reason);
}

absl::Status Courier::Do(const Job& job) {
  if (job.kind == Job::Kind::kRedialIfClosed) {
    const bool detour_ends = carried_ >= kTransfersPerDetour && order_ != endpoints_;
    if (detour_ends) order_ = endpoints_;
    return !detour_ends && outlet_ != nullptr && outlet_->Alive() ? absl::OkStatus() : Dial();
  }
  if (job.kind == Job::Kind::kEnd) return Conclude(job.shipment);
  Shipment& shipment = *job.shipment;
  if (shipment.pages.revoked()) return absl::OkStatus();
  return outlet_->Send(shipment.ticket, job.run, shipment.pages);
}

absl::Status Courier::Dial() {
  std::string reasons;
  for (const Endpoint& endpoint : order_) {
    const auto link = std::ranges::find(links_, endpoint.link, &Link::name);
    auto outlet = link == links_.end() ? Unavailable("this worker does not use it")
                                       : (*link)->Dial(endpoint.address, memory_);
    if (outlet.ok()) {
      if (std::exchange(link_, endpoint.link) != endpoint.link) {
        spdlog::info("sending KV over {} to {}{}", endpoint.link, endpoint.address, reasons);
      }
      const std::lock_guard lock(mutex_);
      outlet_ = *std::move(outlet);
      unproven_ = endpoint;
      return absl::OkStatus();
    }
    reasons += fmt::format("; not {}: {}", endpoint.link, Message(outlet.status()));
  }
  return Unavailable("no link reaches the receiver{}", reasons);
}

absl::Status Courier::Conclude(const std::shared_ptr<Shipment>& shipment) {
  absl::Status outcome = absl::CancelledError("the transfer was given up");
  if (!shipment->pages.revoked()) RETURN_IF_ERROR(outlet_->Flush(shipment->ticket));
  if (shipment->pages.revoked()) {
    RETURN_IF_ERROR(outlet_->Abort(shipment->ticket));
  } else {
    ASSIGN_OR_RETURN(const bool taken, outlet_->Commit(shipment->ticket));
    outcome =
        taken ? absl::OkStatus() : absl::CancelledError("the receiver did not take the pages");
  }
  {
    const std::lock_guard lock(mutex_);
    open_.erase(std::ranges::find(open_, shipment));
    if (outcome.ok()) unproven_.reset();
  }
  if (outcome.ok() && carried_ < kTransfersPerDetour) ++carried_;
  shipment->on_sent(outcome);
  return absl::OkStatus();
}

}  // namespace tandem::transport
