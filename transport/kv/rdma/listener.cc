// The receiving end of an rdma channel.
#include "transport/intake.h"
#include "transport/rdma/link.h"
#include "transport/serve_streams.h"

namespace tandem::transport {
namespace {

class RdmaIntake final : public Intake {
 public:
  RdmaIntake(Stream& stream, TicketTable& tickets, const RdmaEnd& end)
      : Intake(stream, "rdma", tickets), end_(end) {}

 private:
  absl::Status Begin() override {
    Greeting theirs;
    RETURN_IF_ERROR(stream().MoveAll(Direction::kRead, theirs.bytes(), kStallTimeout));
    if (theirs.magic != Greeting::kMagic) return DataLoss("the sender speaks another protocol");
    ASSIGN_OR_RETURN(pair_, QueuePair::Open(*end_.port, stream().socket()));
    RETURN_IF_ERROR(pair_->Connect(theirs.pair));
    RETURN_IF_ERROR(pair_->ExpectSignal());
    Greeting own{.pair = pair_->address()};
    if (end_.pool) {
      own.layer_bytes = end_.memory.layer_bytes();
      own.region = end_.pool->ForPeer();
    } else {
      ASSIGN_OR_RETURN(staged_, end_.OpenStage(/*writable=*/true));
      own.region = staged_->region.ForPeer();
    }
    return stream().MoveAll(Direction::kWrite, own.bytes(), kStallTimeout);
  }

  absl::Status TakeClaim(std::shared_ptr<PageGrant> pages) override {
    if (claimed_ != nullptr) return DataLoss("the sender began a second transfer on one channel");
    std::vector<int32_t> answer{-1};
    const auto stop_writes = [this] {
      pair_->Destroy();
      stream().Interrupt();
    };
    if (pages != nullptr && pages->Lend(stop_writes)) {
      answer[0] = pages->size();
      answer.insert(answer.end(), pages->pages().begin(), pages->pages().end());
      claimed_ = std::move(pages);
    }
    return stream().MoveAll(Direction::kWrite, std::as_writable_bytes(std::span(answer)),
                            kStallTimeout);
  }

  absl::Status TakePages(const PageRun& run, PageGrant* pages) override {
    if (pages == nullptr || pages != claimed_.get()) return DataLoss("the pages were not claimed");
    if (!staged_) return absl::OkStatus();
    if (run.count > end_.memory.StagePages()) return DataLoss("the pages do not fit the stage");
    RETURN_IF_ERROR(TakeSignal());
    RETURN_IF_ERROR(pages->CopyRun(run, *staged_->stage, Stage::Direction::kToDevice));
    std::byte free{1};
    return stream().MoveAll(Direction::kWrite, {&free, 1}, kStallTimeout);
  }

  absl::Status AwaitPages() override {
    RETURN_IF_ERROR(TakeSignal());
    Release();
    return absl::OkStatus();
  }

  void Close() override {
    if (pair_ != nullptr) pair_->Destroy();
    Release();
  }

  absl::Status TakeSignal() {
    RETURN_IF_ERROR(pair_->AwaitSignal());
    return pair_->ExpectSignal();
  }

  void Release() {
    if (claimed_ != nullptr) std::exchange(claimed_, nullptr)->Return();
  }

  const RdmaEnd& end_;
  std::optional<RdmaEnd::Staged> staged_;
  std::unique_ptr<QueuePair> pair_;
  std::shared_ptr<PageGrant> claimed_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Inlet>> ListenOverRdma(const RdmaEnd& end,
                                                      const ListenAddress& address,
                                                      TicketTable& tickets) {
  return ServeStreams(TcpLink(), address,
                      [&](Stream& stream) { RdmaIntake(stream, tickets, end).Run(); });
}

}  // namespace tandem::transport
