// The receiving end of an RDMA channel.
#include "transport/kv/frame_receiver.h"
#include "transport/kv/rdma/link.h"
#include "transport/kv/serve_streams.h"

namespace tandem::transport {
namespace {

class RdmaFrameReceiver final : public FrameReceiver {
 public:
  RdmaFrameReceiver(Stream& stream, TicketTable& tickets, const RdmaContext& context)
      : FrameReceiver(stream, "rdma", tickets, context.timeout), context_(context) {}

 private:
  absl::Status Begin() override {
    Handshake theirs;
    RETURN_IF_ERROR(Read(theirs.bytes()));
    if (theirs.magic != Handshake::kMagic) return DataLoss("the sender speaks another protocol");
    ASSIGN_OR_RETURN(pair_, QueuePair::Open(*context_.port, stream().socket(), context_.timeout));
    RETURN_IF_ERROR(pair_->Connect(theirs.pair));
    RETURN_IF_ERROR(pair_->ExpectSignal());
    Handshake own{.pair = pair_->address()};
    if (context_.pool) {
      own.region = context_.pool->ForPeer();
      own.paged_group_bytes = context_.memory.pages() * FirstPageBytes(context_.memory.layout());
    } else {
      ASSIGN_OR_RETURN(staging_, context_.OpenStaging(/*writable=*/true));
      own.region = staging_->region.ForPeer();
    }
    return Write(own.bytes());
  }

  absl::Status OnClaim(std::shared_ptr<BlockGrant> grant) override {
    if (claimed_ != nullptr) return DataLoss("the sender began a second transfer on one channel");
    const auto stop_writes = [this] {
      pair_->Destroy();
      stream().Interrupt();
    };
    if (grant == nullptr || !grant->BeginRemoteWrites(this, stop_writes)) {
      int32_t refusal = kUnknownTransfer;
      return Write(std::as_writable_bytes(std::span(&refusal, 1)));
    }
    claimed_ = std::move(grant);
    const SequenceBlocks& blocks = claimed_->blocks();
    std::vector<int32_t> reply{static_cast<int32_t>(blocks.pages.size())};
    reply.insert(reply.end(), blocks.pages.begin(), blocks.pages.end());
    RETURN_IF_ERROR(Write(std::as_writable_bytes(std::span(reply))));
    const CacheLayout& layout = claimed_->layout();
    if (layout.uniform()) return absl::OkStatus();
    ClaimDetails details{blocks.state_slot, context_.memory.state_slots(),
                         layout.Signature(/*with_drafter=*/true)};
    return Write(details.bytes());
  }

  absl::Status OnBlocks(const BlockRange& range, BlockGrant* grant) override {
    if (grant == nullptr || grant != claimed_.get()) return DataLoss("the pages were not claimed");
    if (!staging_) return absl::OkStatus();
    if (range.count > StagedBlocks(grant->layout()[range.group])) {
      return DataLoss("the pages do not fit the staging buffer");
    }
    RETURN_IF_ERROR(ConsumeSignal());
    RETURN_IF_ERROR(
        grant->CopyRange(range, *staging_->buffer, StagingBuffer::Direction::kToDevice));
    std::byte buffer_is_free{1};
    return Write({&buffer_is_free, 1});
  }

  absl::StatusOr<double> AwaitBlocks() override {
    uint64_t nanoseconds = 0;
    RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(&nanoseconds, 1))));
    RETURN_IF_ERROR(ConsumeSignal());
    ReleaseClaim();
    return static_cast<double>(nanoseconds) * 1e-9;
  }

  void Close() override {
    if (pair_ != nullptr) pair_->Destroy();
    ReleaseClaim();
  }

  // Waits for the sender's signal, and posts the receive for its next one.
  absl::Status ConsumeSignal() {
    RETURN_IF_ERROR(pair_->AwaitSignal());
    return pair_->ExpectSignal();
  }

  void ReleaseClaim() {
    if (claimed_ != nullptr) std::exchange(claimed_, nullptr)->EndRemoteWrites(this);
  }

  const RdmaContext& context_;
  std::optional<RegisteredStaging> staging_;
  std::unique_ptr<QueuePair> pair_;
  // The blocks that the sender may be writing.
  std::shared_ptr<BlockGrant> claimed_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ListenOverRdma(const RdmaContext& context,
                                                         const ListenAddress& address,
                                                         const std::string& secret,
                                                         TicketTable& tickets) {
  return ServeStreams(*context.tcp, "rdma", address, secret,
                      [&](Stream& stream) { RdmaFrameReceiver(stream, tickets, context).Run(); });
}

}  // namespace tandem::transport
