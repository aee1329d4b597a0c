// A sender's channels to one receiver.
#include <algorithm>
#include <map>
#include <mutex>

#include "transport/rdma/channel.h"

namespace tandem::transport {
namespace {

constexpr size_t kMostIdleChannels = 8;

class RdmaOutlet final : public Outlet {
 public:
  RdmaOutlet(const RdmaEnd& end, std::string address) : end_(end), address_(std::move(address)) {}

  absl::Status Open() {
    if (!end_.pool) {
      ASSIGN_OR_RETURN(staged_, end_.OpenStage(/*writable=*/false));
    }
    if (end_.memory.stager != nullptr) {
      ASSIGN_OR_RETURN(watch_, end_.memory.stager->OpenStage(1));
    }
    return AddChannel();
  }

  absl::Status Send(Ticket ticket, const PageRun& run, PageGrant& pages) override {
    if (watch_ != nullptr) RETURN_IF_ERROR(watch_->AwaitWrites());
    return OnChannel(ticket, [&](Channel& channel) {
      return channel.Send(run, pages, staged_ ? &*staged_ : nullptr);
    });
  }

  absl::Status Flush(Ticket ticket) override {
    return OnChannel(ticket, [](Channel& channel) { return channel.Flush(); });
  }

  absl::StatusOr<bool> Commit(Ticket ticket) override {
    bool taken = false;
    RETURN_IF_ERROR(OnChannel(ticket, [&](Channel& channel) -> absl::Status {
      ASSIGN_OR_RETURN(taken, channel.Commit());
      return absl::OkStatus();
    }));
    std::shared_ptr<Channel> channel = std::move(busy_.extract(ticket).mapped());
    if (channel != nullptr && idle_.size() < kMostIdleChannels) idle_.push_back(std::move(channel));
    return taken;
  }

  // The receiver destroys its end of the channel.
  absl::Status Abort(Ticket ticket) override {
    RETURN_IF_ERROR(OnChannel(ticket, [](Channel& channel) { return channel.Abort(); }));
    busy_.erase(ticket);
    return absl::OkStatus();
  }

  bool Alive() override {
    std::erase_if(idle_, [](const auto& channel) { return channel->Closed({}); });
    return !idle_.empty();
  }

  void Interrupt() override {
    const std::lock_guard lock(mutex_);
    interrupted_ = true;
    for (const std::weak_ptr<Channel>& each : all_) {
      if (const auto channel = each.lock()) channel->Interrupt();
    }
  }

 private:
  absl::Status AddChannel() {
    ASSIGN_OR_RETURN(std::shared_ptr<Channel> channel, Channel::Dial(end_, address_));
    const std::lock_guard lock(mutex_);
    if (interrupted_) return Unavailable("the sender is closing");
    std::erase_if(all_, [](const auto& each) { return each.expired(); });
    all_.push_back(idle_.emplace_back(std::move(channel)));
    return absl::OkStatus();
  }

  // Calls `use` with the transfer's channel, unless the receiver has withdrawn the pages. It does
  // that by closing the channel, which is no error for the other transfers.
  template <typename Use>
  absl::Status OnChannel(Ticket ticket, Use use) {
    const auto [entry, is_new] = busy_.try_emplace(ticket);
    std::shared_ptr<Channel>& channel = entry->second;
    absl::Status status;
    if (is_new) {
      if (!Alive()) RETURN_IF_ERROR(AddChannel());
      channel = std::move(idle_.back());
      idle_.pop_back();
      const absl::StatusOr<bool> claimed = channel->Claim(ticket);
      status = claimed.status();
      if (status.ok() && !*claimed) idle_.push_back(std::exchange(channel, nullptr));
    }
    if (channel == nullptr) return absl::OkStatus();
    if (status.ok()) status = use(*channel);
    // A card may report the destroyed queue pair just before the socket closes.
    if (status.ok() || !channel->Closed(std::chrono::milliseconds(100))) return status;
    channel = nullptr;
    return absl::OkStatus();
  }

  const RdmaEnd& end_;
  const std::string address_;
  std::optional<RdmaEnd::Staged> staged_;
  // Only to wait for a device's writes.
  std::unique_ptr<Stage> watch_;
  std::vector<std::shared_ptr<Channel>> idle_;
  // Null for a transfer whose pages were withdrawn.
  std::map<Ticket, std::shared_ptr<Channel>> busy_;

  std::mutex mutex_;
  std::vector<std::weak_ptr<Channel>> all_;
  bool interrupted_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Outlet>> DialOverRdma(const RdmaEnd& end,
                                                     const std::string& address) {
  auto outlet = std::make_unique<RdmaOutlet>(end, address);
  RETURN_IF_ERROR(outlet->Open());
  return outlet;
}

}  // namespace tandem::transport
