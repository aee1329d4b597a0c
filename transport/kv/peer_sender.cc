#include "transport/kv/peer_sender.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

namespace tandem::transport {
namespace {

constexpr std::chrono::seconds kIdleTimeout{60};

}  // namespace

PeerSender::PeerSender(KvMemory memory, Links links, const Target& receiver,
                       const std::vector<Fallback>& fallbacks, bool threaded)
    : memory_(std::move(memory)),
      links_(std::move(links)),
      endpoints_(receiver.endpoints),
      secret_(receiver.secret),
      connect_order_(endpoints_) {
  for (const Fallback& fallback : fallbacks) {
    if (std::erase(connect_order_, fallback.failed) == 0) continue;
    connect_order_.push_back(fallback.failed);
    completed_transfers_ = fallback.transfers;
  }
  if (threaded) thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

PeerSender::~PeerSender() {
  thread_.request_stop();
  closing_.request_stop();
  const std::lock_guard lock(mutex_);
  if (connection_ != nullptr) connection_->Interrupt();
}

bool PeerSender::closed() {
  const std::lock_guard lock(mutex_);
  return closed_;
}

std::optional<Endpoint> PeerSender::failed_endpoint() {
  const std::lock_guard lock(mutex_);
  return unproven_;
}

bool PeerSender::Add(const std::shared_ptr<TransferState>& transfer) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  // The connection may have broken since the last transfer.
  if (open_.empty()) jobs_.push_back({Job::Kind::kEnsureConnected});
  open_.push_back(transfer);
  wake_.notify_one();
  return true;
}

void PeerSender::Send(const std::shared_ptr<TransferState>& transfer, const BlockRange& range) {
  const StagingAllocator* device = memory_.staging();
  Enqueue({Job::Kind::kSend, transfer, range, device != nullptr ? device->LastFence() : 0});
}

void PeerSender::End(const std::shared_ptr<TransferState>& transfer) {
  Enqueue({Job::Kind::kEnd, transfer});
}

void PeerSender::Enqueue(Job job) {
  {
    const std::lock_guard lock(mutex_);
    if (!closed_) jobs_.push_back(std::move(job));
  }
  wake_.notify_one();
}

void PeerSender::Run(const std::stop_token& stop) {
  while (!closed()) {
    if (AwaitWork(stop)) {
      Work();
    } else {
      Close(Unavailable("the sender is closing"));
    }
  }
}

bool PeerSender::AwaitWork(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const bool has_job = wake_.wait_for(lock, stop, kIdleTimeout, [&] { return !jobs_.empty(); });
  // This is set under the same lock, so that no transfer is added that could only fail.
  closed_ = stop.stop_requested() || (!has_job && open_.empty());
  return !closed_;
}

bool PeerSender::Work() {
  std::unique_lock lock(mutex_);
  if (jobs_.empty()) return false;
  const Job job = std::move(jobs_.front());
  jobs_.pop_front();
  lock.unlock();
  if (const absl::Status status = Execute(job); !status.ok()) Close(status);
  return true;
}

void PeerSender::Close(const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  closed_ = true;
  connection_.reset();
  jobs_.clear();
  const auto failed = std::exchange(open_, {});
  if (failed.empty()) unproven_.reset();
  lock.unlock();
  if (unproven_) {
    spdlog::warn("{} to {} connected, but carried no KV: {}", unproven_->link, unproven_->address,
                 Message(reason));
  }
  for (const auto& transfer : failed) transfer->on_sent(reason);
}

absl::Status PeerSender::Execute(const Job& job) {
  if (job.kind == Job::Kind::kEnsureConnected) {
    const bool fallback_ends =
        completed_transfers_ >= kTransfersPerFallback && connect_order_ != endpoints_;
    if (fallback_ends) connect_order_ = endpoints_;
    return !fallback_ends && connection_ != nullptr && connection_->Alive() ? absl::OkStatus()
                                                                            : Connect();
  }
  if (job.kind == Job::Kind::kEnd) return Finish(job.transfer);
  TransferState& transfer = *job.transfer;
  if (transfer.grant.revoked()) return absl::OkStatus();
  if (memory_.staging() != nullptr) RETURN_IF_ERROR(memory_.staging()->AwaitFence(job.fence));
  return connection_->Send(transfer.id, job.range, transfer.grant);
}

absl::Status PeerSender::Connect() {
  std::string reasons;
  for (const Endpoint& endpoint : connect_order_) {
    const auto link = std::ranges::find(links_, endpoint.link, &Link::name);
    auto connection = link == links_.end() ? Unavailable("this worker does not use it")
                                           : (*link)->Connect({endpoint.address, secret_}, memory_,
                                                              closing_.get_token());
    if (connection.ok()) {
      if (std::exchange(last_logged_link_, endpoint.link) != endpoint.link) {
        spdlog::info("sending KV over {} to {}{}", endpoint.link, endpoint.address, reasons);
      }
      const std::lock_guard lock(mutex_);
      connection_ = *std::move(connection);
      unproven_ = endpoint;
      return absl::OkStatus();
    }
    reasons += fmt::format("; not {}: {}", endpoint.link, Message(connection.status()));
  }
  return Unavailable("no link reaches the receiver{}", reasons);
}

absl::Status PeerSender::Finish(const std::shared_ptr<TransferState>& transfer) {
  absl::Status outcome = absl::CancelledError("the transfer was given up");
  if (!transfer->grant.revoked()) RETURN_IF_ERROR(connection_->Flush(transfer->id));
  if (transfer->grant.revoked()) {
    RETURN_IF_ERROR(connection_->Abort(transfer->id));
  } else {
    ASSIGN_OR_RETURN(const bool accepted,
                     connection_->Commit(transfer->id, transfer->pages_in_parts));
    outcome =
        accepted ? absl::OkStatus() : absl::CancelledError("the receiver did not take the pages");
  }
  {
    const std::lock_guard lock(mutex_);
    open_.erase(std::ranges::find(open_, transfer));
    if (outcome.ok()) unproven_.reset();
  }
  if (outcome.ok() && completed_transfers_ < kTransfersPerFallback) ++completed_transfers_;
  transfer->on_sent(outcome);
  return absl::OkStatus();
}

}  // namespace tandem::transport
