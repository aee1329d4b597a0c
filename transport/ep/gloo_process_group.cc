#include "transport/ep/gloo_process_group.h"

#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <string_view>

namespace tandem::ep {
namespace {

// Gloo matches the messages with one tag (its "slot") in order, so each calling thread has its own.
enum Tag : uint64_t { kAllToAllTag, kAllGatherTag };

struct PeerMessage {
  int peer;
  std::span<std::byte> bytes;
};

// Gloo's messages begin with a location in its source code.
std::string_view WithoutSourceLocation(const std::exception& error) {
  const std::string_view text = error.what();
  const size_t end = text.find("] ");
  return text.starts_with('[') && end != std::string_view::npos ? text.substr(end + 2) : text;
}

// Gloo's thread spins while another holds a connection's lock, as a sender does while it wakes that
// very thread. So it must not take the core of whoever wakes it, and inherits a policy that does
// not.
std::shared_ptr<gloo::transport::Device> OpenGlooDevice(const std::string& host) {
  const auto open = [&] {
    const sched_param priority{};
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
    return gloo::transport::tcp::CreateDevice(host.c_str());
  };
  return std::async(std::launch::async, open).get();
}

class TcpProcessGroup final : public GlooProcessGroup {
 public:
  // It throws what Gloo throws.
  TcpProcessGroup(int rank, int size, const std::string& host) : rank_(rank), size_(size) {
    if (size == 1) return;
    context_ = OpenGlooDevice(host)->createContext(rank, size);
    context_->setTimeout(std::chrono::seconds(30));
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) context_->createPair(peer);
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void SetTimeout(std::chrono::milliseconds timeout) override { timeout_ = timeout; }

  std::vector<std::string> Addresses() const override {
    std::vector<std::string> addresses(size_);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      const std::vector<char> bytes = context_->getPair(peer)->address().bytes();
      addresses[peer].assign(bytes.begin(), bytes.end());
    }
    return addresses;
  }

  absl::Status Connect(std::span<const std::string> addresses) override {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      try {
        context_->getPair(peer)->connect({addresses[peer].begin(), addresses[peer].end()});
      } catch (const std::exception& error) {
        return Unavailable("cannot connect to rank {}: {}", peer, WithoutSourceLocation(error));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AllToAll(const AllToAllBuffers& buffers) override {
    const int own = buffers.PeerOf(rank_);
    const auto filled = [&](int peer) {
      return std::span(buffers.send.Header(peer),
                       buffers.send.BytesFor(RecordCount(buffers.send, peer)));
    };
    std::ranges::copy(filled(own), buffers.recv.Header(own));
    // Each rank begins with another peer. Gloo lets a message be shorter than the room for it.
    std::vector<PeerMessage> sends;
    std::vector<PeerMessage> receives;
    for (int i = 1; i < buffers.send.peers; ++i) {
      const int peer = (own + i) % buffers.send.peers;
      sends.push_back({buffers.RankOf(peer), filled(peer)});
      receives.push_back(
          {buffers.RankOf(peer),
           {buffers.recv.Header(peer), buffers.recv.BytesFor(buffers.recv.capacity)}});
    }
    absl::Status status = SendAndReceive(kAllToAllTag, sends, receives);
    if (!status.ok()) Clear(buffers.recv);
    return status;
  }

  // Bruck's algorithm: each round doubles the parts that a rank has, so it takes log2(size) rounds.
  absl::Status AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::ranges::copy(own, all.begin());
    for (int known = 1; known < size_; known *= 2) {
      const size_t bytes = std::min(known, size_ - known) * own.size();
      const PeerMessage send{(rank_ + size_ - known) % size_, all.first(bytes)};
      const PeerMessage receive{(rank_ + known) % size_, all.subspan(known * own.size(), bytes)};
      RETURN_IF_ERROR(SendAndReceive(kAllGatherTag, {&send, 1}, {&receive, 1}));
    }
    std::ranges::rotate(all, all.end() - static_cast<ptrdiff_t>(rank_ * own.size()));
    return absl::OkStatus();
  }

 private:
  absl::Status SendAndReceive(Tag tag, std::span<const PeerMessage> sends,
                              std::span<const PeerMessage> receives) {
    std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> buffers;
    int peer = 0;
    const auto open = [&](const PeerMessage& message) -> auto& {
      peer = message.peer;
      return *buffers.emplace_back(
          context_->createUnboundBuffer(message.bytes.data(), message.bytes.size()));
    };
    try {
      for (const PeerMessage& message : receives) open(message).recv(message.peer, tag);
      for (const PeerMessage& message : sends) open(message).send(message.peer, tag);
      const std::chrono::milliseconds timeout = timeout_.load();
      auto buffer = buffers.begin();
      for (const PeerMessage& message : receives) {
        peer = message.peer;
        (*buffer++)->waitRecv(timeout);
      }
      for (const PeerMessage& message : sends) {
        peer = message.peer;
        (*buffer++)->waitSend(timeout);
      }
    } catch (const std::exception& error) {
      return Unavailable("lost rank {}: {}", peer, WithoutSourceLocation(error));
    }
    return absl::OkStatus();
  }

  const int rank_;
  const int size_;
  std::shared_ptr<gloo::transport::Context> context_;
  std::atomic<std::chrono::milliseconds> timeout_{std::chrono::hours(24)};
};

}  // namespace

absl::StatusOr<std::unique_ptr<GlooProcessGroup>> GlooProcessGroup::Listen(
    int rank, int size, const std::string& host) {
  try {
    return std::make_unique<TcpProcessGroup>(rank, size, host);
  } catch (const std::exception& error) {
    return Unavailable("cannot listen for the other ranks on {}: {}", host,
                       WithoutSourceLocation(error));
  }
}

absl::StatusOr<std::vector<std::unique_ptr<GlooProcessGroup>>> GlooProcessGroup::InOneProcess(
    int size) {
  std::vector<std::unique_ptr<GlooProcessGroup>> groups(size);
  std::vector<std::vector<std::string>> addresses(size);
  for (int rank = 0; rank < size; ++rank) {
    ASSIGN_OR_RETURN(groups[rank], Listen(rank, size, "127.0.0.1"));
    auto list = addresses.begin();
    for (const std::string& address : groups[rank]->Addresses()) (list++)->push_back(address);
  }
  std::vector<std::future<absl::Status>> connected(size);
  for (int rank = 0; rank < size; ++rank) {
    connected[rank] = std::async(std::launch::async,
                                 [&, rank] { return groups[rank]->Connect(addresses[rank]); });
  }
  for (std::future<absl::Status>& each : connected) RETURN_IF_ERROR(each.get());
  return groups;
}

}  // namespace tandem::ep
