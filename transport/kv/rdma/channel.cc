#include "transport/rdma/channel.h"

#include <poll.h>

#include <algorithm>
#include <numeric>

#include "transport/rdma/choices.h"
#include "transport/stream_link.h"

namespace tandem::transport {

absl::StatusOr<std::unique_ptr<Channel>> Channel::Dial(const RdmaEnd& end,
                                                       const std::string& address) {
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, TcpLink().Connect(address));
  std::unique_ptr<Channel> channel(new Channel(end, std::move(stream)));
  ASSIGN_OR_RETURN(channel->pair_, QueuePair::Open(*end.port, channel->stream_->socket()));
  Greeting own{.pair = channel->pair_->address()};
  RETURN_IF_ERROR(channel->stream_->MoveAll(Direction::kWrite, own.bytes(), kStallTimeout));
  RETURN_IF_ERROR(channel->Read(channel->peer_.bytes()));
  if (channel->peer_.magic != Greeting::kMagic)
    return DataLoss("the receiver speaks another protocol");
  RETURN_IF_ERROR(channel->pair_->Connect(channel->peer_.pair));
  RETURN_IF_ERROR(channel->pair_->Write({}, channel->peer_.region));
  RETURN_IF_ERROR(channel->Flush());
  return channel;
}

absl::StatusOr<bool> Channel::Claim(Ticket ticket) {
  // Slots are counted in 32 bits, so no sequence has more pages.
  constexpr int32_t kMostPages = 1 << 25;
  ticket_ = ticket;
  RETURN_IF_ERROR(WriteFrame(Frame::Kind::kClaim));
  int32_t count = 0;
  RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(&count, 1))));
  if (count < 0) return false;
  if (count > kMostPages) return DataLoss("the receiver names {} pages", count);
  targets_.resize(count);
  RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(targets_))));
  return true;
}

absl::Status Channel::Send(const PageRun& run, PageGrant& pages, const RdmaEnd::Staged* staged) {
  // The receiver refuses it, and says why.
  if (run.first + run.count > std::ssize(targets_)) return WriteFrame(Frame::Kind::kPages, run);
  const int most = staged != nullptr || peer_stages() ? end_.memory.StagePages() : run.count;
  for (int done = 0; done < run.count; done += most) {
    RETURN_IF_ERROR(
        SendPart({run.layer, run.first + done, std::min(most, run.count - done)}, pages, staged));
  }
  return absl::OkStatus();
}

absl::Status Channel::SendPart(const PageRun& run, PageGrant& pages,
                               const RdmaEnd::Staged* staged) {
  const uint64_t page_bytes = end_.memory.page_bytes;
  std::vector<int> in_stage(run.count);
  std::iota(in_stage.begin(), in_stage.end(), 0);
  const auto part = [&](bool is_staged, std::span<const int> all) {
    return is_staged ? in_stage : all.subspan(run.first, run.count);
  };
  if (staged != nullptr)
    RETURN_IF_ERROR(pages.CopyRun(run, *staged->stage, Stage::Direction::kToHost));
  const LocalRegion& source = staged != nullptr ? staged->region : end_.pool.value();
  const uint64_t from = staged != nullptr ? 0 : run.layer * end_.memory.layer_bytes();
  const uint64_t to = run.layer * peer_.layer_bytes;
  const auto most = static_cast<int>(end_.port->longest_write() / page_bytes);

  RETURN_IF_ERROR(WriteFrame(Frame::Kind::kPages, run));
  for (const PageCopy& copy :
       MergePages(part(staged != nullptr, pages.pages()), part(peer_stages(), targets_), most)) {
    const uint64_t bytes = copy.count * page_bytes;
    RETURN_IF_ERROR(pair_->Write(source.Part(from + copy.from * page_bytes, bytes),
                                 peer_.region.Part(to + copy.to * page_bytes, bytes)));
  }
  if (peer_stages()) {
    RETURN_IF_ERROR(pair_->Signal());
    RETURN_IF_ERROR(Flush());
    std::byte free{};
    return Read({&free, 1});
  }
  return staged != nullptr ? Flush() : absl::OkStatus();
}

absl::StatusOr<bool> Channel::Commit() {
  RETURN_IF_ERROR(pair_->Signal());
  RETURN_IF_ERROR(WriteFrame(Frame::Kind::kCommit));
  RETURN_IF_ERROR(Flush());
  std::byte taken{};
  RETURN_IF_ERROR(Read({&taken, 1}));
  return taken == std::byte{1};
}

bool Channel::Closed(std::chrono::milliseconds patience) const {
  pollfd watched{stream_->socket().get(), POLLRDHUP};
  return poll(&watched, 1, static_cast<int>(patience.count())) > 0;
}

absl::Status Channel::WriteFrame(Frame::Kind kind, const PageRun& run) {
  Frame frame{.ticket = ticket_, .page_bytes = end_.memory.page_bytes, .kind = kind, .run = run};
  return stream_->MoveAll(Direction::kWrite, frame.bytes(), kStallTimeout);
}

absl::Status Channel::Read(std::span<std::byte> bytes) {
  return stream_->MoveAll(Direction::kRead, bytes, kStallTimeout);
}

}  // namespace tandem::transport
