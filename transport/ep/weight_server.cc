// The key is the label of the gate's handshake. The server answers with the number of bytes, which
// is 0 if it lacks the weights, then the bytes, and then their checksum.
#include "transport/ep/weight_server.h"

#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <algorithm>

namespace tandem::ep {
namespace {

// Few enough that a chunk is hashed while it is still in the cache.
constexpr size_t kWeightChunkBytes = size_t{1} << 20;

}  // namespace

size_t TotalBytes(const WeightPieces& pieces) {
  size_t bytes = 0;
  for (const std::span<std::byte> piece : pieces) bytes += piece.size();
  return bytes;
}

absl::StatusOr<WeightCopier> WeightCopier::Open(StagingAllocator* staging,
                                                std::chrono::milliseconds timeout) {
  WeightCopier copier(timeout);
  if (staging != nullptr) {
    ASSIGN_OR_RETURN(copier.staging_, staging->Allocate(kWeightChunkBytes));
  }
  return copier;
}

absl::Status WeightCopier::Fetch(const transport::GateAddress& server, uint64_t key,
                                 const WeightPieces& pieces, const std::stop_token& stop) {
  constexpr auto kRead = transport::Direction::kRead;
  ASSIGN_OR_RETURN(const Address address, Address::Parse(server.address));
  ASSIGN_OR_RETURN(transport::Descriptor socket,
                   transport::PassGate({.connect = [&] { return transport::ConnectTcp(address); },
                                        .secret = server.secret,
                                        .label = key,
                                        .timeout = timeout_,
                                        .stop = stop}));
  transport::Stream stream(std::move(socket));
  const std::stop_callback interrupt(stop, [&] { stream.Interrupt(); });
  uint64_t bytes = 0;
  RETURN_IF_ERROR(MoveNumber(stream, kRead, bytes));
  if (bytes == 0) return NotFound("it does not hold those weights");
  if (bytes != TotalBytes(pieces)) {
    return DataLoss("its weights have {} bytes, not {}", bytes, TotalBytes(pieces));
  }
  ASSIGN_OR_RETURN(const uint64_t found, MovePieces(stream, kRead, pieces));
  uint64_t checksum = 0;
  RETURN_IF_ERROR(MoveNumber(stream, kRead, checksum));
  return found == checksum ? absl::OkStatus() : DataLoss("the weights were damaged on their way");
}

absl::Status WeightCopier::Send(transport::Stream& stream, const WeightPieces& pieces) {
  constexpr auto kWrite = transport::Direction::kWrite;
  RETURN_IF_ERROR(transport::SetNoDelay(stream.socket()));
  uint64_t bytes = TotalBytes(pieces);
  RETURN_IF_ERROR(MoveNumber(stream, kWrite, bytes));
  ASSIGN_OR_RETURN(uint64_t checksum, MovePieces(stream, kWrite, pieces));
  return MoveNumber(stream, kWrite, checksum);
}

absl::StatusOr<uint64_t> WeightCopier::MovePieces(transport::Stream& stream,
                                                  transport::Direction direction,
                                                  const WeightPieces& pieces) {
  const bool sends = direction == transport::Direction::kWrite;
  uint64_t checksum = 0;
  for (const std::span<std::byte> piece : pieces) {
    for (size_t at = 0; at < piece.size(); at += kWeightChunkBytes) {
      const std::span chunk = piece.subspan(at, std::min(kWeightChunkBytes, piece.size() - at));
      const std::span host = staging_ ? staging_->buffer().first(chunk.size()) : chunk;
      if (staging_ && sends) {
        RETURN_IF_ERROR(staging_->Copy(StagingBuffer::Direction::kToHost, {&chunk, 1}));
      }
      RETURN_IF_ERROR(stream.MoveAll(direction, host, timeout_));
      checksum = XXH3_64bits_withSeed(host.data(), host.size(), checksum);
      if (staging_ && !sends) {
        RETURN_IF_ERROR(staging_->Copy(StagingBuffer::Direction::kToDevice, {&chunk, 1}));
      }
    }
  }
  return checksum;
}

absl::Status WeightCopier::MoveNumber(transport::Stream& stream, transport::Direction direction,
                                      uint64_t& number) const {
  return stream.MoveAll(direction, std::as_writable_bytes(std::span(&number, 1)), timeout_);
}

absl::StatusOr<std::unique_ptr<WeightServer>> WeightServer::Listen(const std::string& host,
                                                                   WeightCopier copier, Find find) {
  ASSIGN_OR_RETURN(transport::Descriptor listener, transport::ListenTcp({host, 0}));
  ASSIGN_OR_RETURN(const Address local, transport::LocalAddress(listener));
  std::unique_ptr<WeightServer> server(new WeightServer(std::move(copier), std::move(find)));
  WeightServer* const self = server.get();
  self->address_ = {local.ToString(), transport::NewSecret()};
  const auto on_admitted = [self](transport::Descriptor socket, uint64_t key) {
    const std::lock_guard lock(self->mutex_);
    self->callers_.push_back({std::move(socket), key});
    self->called_.notify_one();
  };
  self->gate_ = transport::OpenGate(std::move(listener), self->address_.secret,
                                    {.name = "the port for experts"}, on_admitted);
  self->thread_ = std::jthread([self](const std::stop_token& stop) { self->Run(stop); });
  return server;
}

void WeightServer::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (!called_.wait(lock, stop, [&] { return !callers_.empty(); })) return;
    Caller caller = std::move(callers_.front());
    callers_.pop_front();
    lock.unlock();
    transport::Stream stream(std::move(caller.socket));
    const std::stop_callback interrupt(stop, [&] { stream.Interrupt(); });
    // The caller notices a failure too, and it knows whether that matters.
    if (const absl::Status status = copier_.Send(stream, find_(caller.key)); !status.ok()) {
      spdlog::debug("cannot send weights to another rank: {}", Message(status));
    }
  }
}

}  // namespace tandem::ep
