#include "transport/kv/rdma/channel.h"

#include <poll.h>

#include <algorithm>
#include <numeric>

#include "base/stopwatch.h"
#include "transport/kv/rdma/choices.h"

namespace tandem::transport {

absl::StatusOr<std::unique_ptr<Channel>> Channel::Connect(const RdmaContext& context,
                                                          const GateAddress& receiver,
                                                          const std::stop_token& stop) {
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, context.tcp->OpenStream(receiver, stop));
  std::unique_ptr<Channel> channel(new Channel(context, std::move(stream)));
  ASSIGN_OR_RETURN(channel->pair_,
                   QueuePair::Open(*context.port, channel->stream_->socket(), context.timeout));
  Handshake own{.pair = channel->pair_->address()};
  RETURN_IF_ERROR(channel->stream_->MoveAll(Direction::kWrite, own.bytes(), context.timeout));
  Handshake& peer = channel->peer_;
  RETURN_IF_ERROR(channel->Read(peer.bytes()));
  if (peer.magic != Handshake::kMagic) return DataLoss("the receiver speaks another protocol");
  RETURN_IF_ERROR(channel->pair_->Connect(peer.pair));
  RETURN_IF_ERROR(channel->pair_->Write({}, peer.region));
  RETURN_IF_ERROR(channel->Flush());
  return channel;
}

absl::StatusOr<bool> Channel::Claim(TransferId id) {
  // Token positions are counted in 32 bits, so no sequence has more pages.
  constexpr int32_t kMaxPages = 1 << 25;
  id_ = id;
  busy_seconds_ = 0;
  RETURN_IF_ERROR(WriteFrame(Frame::Kind::kClaim));
  int32_t pages = 0;
  RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(&pages, 1))));
  if (pages == kUnknownTransfer) return false;
  if (pages < 0 || pages > kMaxPages) return DataLoss("the receiver names {} pages", pages);
  peer_blocks_.pages.resize(pages);
  RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(peer_blocks_.pages))));
  // The receiver answers a claim only if its target model's groups are the same as these.
  ClaimDetails details{.signature = layout().Signature(/*with_drafter=*/true)};
  if (!layout().uniform()) RETURN_IF_ERROR(Read(details.bytes()));
  peer_blocks_.state_slot = details.state_slot;
  same_drafter_ = details.signature == layout().Signature(/*with_drafter=*/true);
  const auto pool_pages = static_cast<int>(peer_.paged_group_bytes / FirstPageBytes(layout()));
  peer_offsets_ = layout().Offsets(pool_pages, peer_stages() ? 0 : details.state_slots);
  return true;
}

absl::Status Channel::Send(const BlockRange& range, BlockGrant& grant,
                           const RegisteredStaging* staging) {
  const CacheGroup& group = layout()[range.group];
  if ((group.drafter && !same_drafter_) ||
      range.first + range.count > std::ssize(peer_blocks_.In(group))) {
    // The receiver has no place for these blocks. It refuses the frame, and reports why.
    return WriteFrame(Frame::Kind::kBlocks, range);
  }
  const Stopwatch stopwatch;
  const int max_count = staging != nullptr || peer_stages() ? StagedBlocks(group) : range.count;
  for (int done = 0; done < range.count; done += max_count) {
    const BlockRange part{range.group, range.first + done, std::min(max_count, range.count - done)};
    RETURN_IF_ERROR(SendPart(part, grant, staging));
  }
  busy_seconds_ += stopwatch.seconds();
  return absl::OkStatus();
}

absl::Status Channel::Flush() {
  const Stopwatch stopwatch;
  RETURN_IF_ERROR(pair_->Drain());
  busy_seconds_ += stopwatch.seconds();
  return absl::OkStatus();
}

absl::Status Channel::SendPart(const BlockRange& range, BlockGrant& grant,
                               const RegisteredStaging* staging) {
  const CacheGroup& group = layout()[range.group];
  const uint64_t block_bytes = group.block_bytes();
  // In a staging buffer, the range's blocks lie one after another from the start.
  std::vector<int> staged_ids(range.count);
  std::iota(staged_ids.begin(), staged_ids.end(), 0);
  const auto ids = [&](bool staged, const SequenceBlocks& blocks) {
    return staged ? staged_ids : blocks.In(group).subspan(range.first, range.count);
  };
  if (staging != nullptr) {
    RETURN_IF_ERROR(grant.CopyRange(range, *staging->buffer, StagingBuffer::Direction::kToHost));
  }
  const LocalRegion& source = staging != nullptr ? staging->region : context_.pool.value();
  const uint64_t from = staging != nullptr ? 0 : context_.memory.offset(range.group);
  const uint64_t to = peer_offsets_[range.group];
  const auto max_count = static_cast<int>(
      std::min<uint64_t>(context_.port->max_message_bytes() / block_bytes, range.count));

  RETURN_IF_ERROR(WriteFrame(Frame::Kind::kBlocks, range));
  for (const BlockCopy& copy : MergeBlocks(ids(staging != nullptr, grant.blocks()),
                                           ids(peer_stages(), peer_blocks_), max_count)) {
    const uint64_t bytes = copy.count * block_bytes;
    RETURN_IF_ERROR(pair_->Write(source.Part(from + copy.from * block_bytes, bytes),
                                 peer_.region.Part(to + copy.to * block_bytes, bytes)));
  }
  if (peer_stages()) {
    RETURN_IF_ERROR(pair_->Signal());
    RETURN_IF_ERROR(pair_->Drain());
    std::byte buffer_is_free{};
    return Read({&buffer_is_free, 1});
  }
  return staging != nullptr ? pair_->Drain() : absl::OkStatus();
}

absl::StatusOr<bool> Channel::Commit(int pages_in_parts) {
  RETURN_IF_ERROR(pair_->Signal());
  RETURN_IF_ERROR(WriteFrame(Frame::Kind::kCommit, {.count = pages_in_parts}));
  auto nanoseconds = static_cast<uint64_t>(busy_seconds_ * 1e9);
  RETURN_IF_ERROR(stream_->MoveAll(
      Direction::kWrite, std::as_writable_bytes(std::span(&nanoseconds, 1)), context_.timeout));
  RETURN_IF_ERROR(Flush());
  std::byte accepted{};
  RETURN_IF_ERROR(Read({&accepted, 1}));
  return accepted == std::byte{1};
}

bool Channel::Closed(std::chrono::milliseconds timeout) const {
  pollfd watched{stream_->socket().get(), POLLRDHUP};
  return poll(&watched, 1, static_cast<int>(timeout.count())) > 0;
}

absl::Status Channel::WriteFrame(Frame::Kind kind, const BlockRange& range) {
  Frame frame = Frame::Make(kind, id_, layout(), range);
  return stream_->MoveAll(Direction::kWrite, frame.bytes(), context_.timeout);
}

absl::Status Channel::Read(std::span<std::byte> bytes) {
  return stream_->MoveAll(Direction::kRead, bytes, context_.timeout);
}

}  // namespace tandem::transport
