// The sending end of the rdma link: a sender's channels to one receiver.
#include <algorithm>
#include <map>
#include <mutex>

#include "transport/kv/rdma/channel.h"

namespace tandem::transport {
namespace {

constexpr size_t kMaxIdleChannels = 8;

class RdmaConnection final : public Connection {
 public:
  RdmaConnection(const RdmaContext& context, GateAddress receiver, std::stop_token stop)
      : context_(context), receiver_(std::move(receiver)), stop_(std::move(stop)) {}

  absl::Status Open() {
    if (!context_.pool) {
      ASSIGN_OR_RETURN(staging_, context_.OpenStaging(/*writable=*/false));
    }
    return AddChannel();
  }

  absl::Status Send(TransferId id, const BlockRange& range, BlockGrant& grant) override {
    return WithChannel(id, [&](Channel& channel) {
      return channel.Send(range, grant, staging_ ? &*staging_ : nullptr);
    });
  }

  absl::Status Flush(TransferId id) override {
    return WithChannel(id, [](Channel& channel) { return channel.Flush(); });
  }

  absl::StatusOr<bool> Commit(TransferId id, int pages_in_parts) override {
    bool accepted = false;
    RETURN_IF_ERROR(WithChannel(id, [&](Channel& channel) -> absl::Status {
      ASSIGN_OR_RETURN(accepted, channel.Commit(pages_in_parts));
      return absl::OkStatus();
    }));
    std::shared_ptr<Channel> channel = std::move(busy_.extract(id).mapped());
    if (channel != nullptr && idle_.size() < kMaxIdleChannels) idle_.push_back(std::move(channel));
    return accepted;
  }

  // The receiver destroys its end of the channel.
  absl::Status Abort(TransferId id) override {
    RETURN_IF_ERROR(WithChannel(id, [](Channel& channel) { return channel.Abort(); }));
    busy_.erase(id);
    return absl::OkStatus();
  }

  bool Alive() override {
    std::erase_if(idle_, [](const auto& channel) { return channel->Closed({}); });
    return !idle_.empty();
  }

  void Interrupt() override {
    const std::lock_guard lock(mutex_);
    interrupted_ = true;
    for (const std::weak_ptr<Channel>& weak : all_) {
      if (const auto channel = weak.lock()) channel->Interrupt();
    }
  }

 private:
  absl::Status AddChannel() {
    ASSIGN_OR_RETURN(std::shared_ptr<Channel> channel,
                     Channel::Connect(context_, receiver_, stop_));
    const std::lock_guard lock(mutex_);
    if (interrupted_) return Unavailable("the sender is closing");
    std::erase_if(all_, [](const auto& weak) { return weak.expired(); });
    all_.push_back(idle_.emplace_back(std::move(channel)));
    return absl::OkStatus();
  }

  // Calls `use` with the transfer's channel, unless the receiver has revoked the ticket. The
  // receiver then closes the channel, which is not an error for the other transfers.
  template <typename Use>
  absl::Status WithChannel(TransferId id, Use use) {
    const auto [entry, is_new] = busy_.try_emplace(id);
    std::shared_ptr<Channel>& channel = entry->second;
    absl::Status status;
    if (is_new) {
      if (!Alive()) RETURN_IF_ERROR(AddChannel());
      channel = std::move(idle_.back());
      idle_.pop_back();
      const absl::StatusOr<bool> claimed = channel->Claim(id);
      status = claimed.status();
      if (status.ok() && !*claimed) idle_.push_back(std::exchange(channel, nullptr));
    }
    if (channel == nullptr) return absl::OkStatus();
    if (status.ok()) status = use(*channel);
    // A NIC may report the destroyed queue pair just before the socket closes.
    if (status.ok() || !channel->Closed(std::chrono::milliseconds(100))) return status;
    channel = nullptr;
    return absl::OkStatus();
  }

  const RdmaContext& context_;
  const GateAddress receiver_;
  const std::stop_token stop_;
  std::optional<RegisteredStaging> staging_;
  std::vector<std::shared_ptr<Channel>> idle_;
  // The channel is null for a transfer whose ticket was revoked.
  std::map<TransferId, std::shared_ptr<Channel>> busy_;

  std::mutex mutex_;
  std::vector<std::weak_ptr<Channel>> all_;
  bool interrupted_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Connection>> ConnectOverRdma(const RdmaContext& context,
                                                            const GateAddress& receiver,
                                                            const std::stop_token& stop) {
  auto connection = std::make_unique<RdmaConnection>(context, receiver, stop);
  RETURN_IF_ERROR(connection->Open());
  return connection;
}

}  // namespace tandem::transport
