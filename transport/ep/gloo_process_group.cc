#include "transport/gloo_mesh.h"

#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <string_view>

namespace tandem::transport {
namespace {

// Gloo matches the messages of a slot in order, so each calling thread has its own.
enum Slot : uint64_t { kSwapSlot, kGatherSlot };

struct Parcel {
  int peer;
  std::span<std::byte> bytes;
};

// Gloo's messages begin with a place in its source.
std::string_view WithoutPlace(const std::exception& error) {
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

class TcpMesh final : public GlooMesh {
 public:
  // It throws what Gloo throws.
  TcpMesh(int rank, int size, const std::string& host) : rank_(rank), size_(size) {
    if (size == 1) return;
    context_ = OpenGlooDevice(host)->createContext(rank, size);
    context_->setTimeout(std::chrono::seconds(30));
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) context_->createPair(peer);
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void SetPatience(std::chrono::seconds patience) override { patience_ = patience; }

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
        return Unavailable("cannot connect to rank {}: {}", peer, WithoutPlace(error));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Run(const Swap& swap) override {
    const int own = swap.BinOf(rank_);
    const auto filled = [&](int bin) {
      return std::span(swap.out.Header(bin), swap.out.BytesFor(Filled(swap.out, bin)));
    };
    std::ranges::copy(filled(own), swap.in.Header(own));
    // Each rank begins with another peer. Gloo lets a message be shorter than the room for it.
    std::vector<Parcel> sends;
    std::vector<Parcel> receives;
    for (int i = 1; i < swap.out.count; ++i) {
      const int bin = (own + i) % swap.out.count;
      sends.push_back({swap.Rank(bin), filled(bin)});
      receives.push_back(
          {swap.Rank(bin), {swap.in.Header(bin), swap.in.BytesFor(swap.in.capacity)}});
    }
    absl::Status status = Trade(kSwapSlot, sends, receives);
    if (!status.ok()) Empty(swap.in);
    return status;
  }

  // Each round doubles what a rank knows of those that follow it, so any size takes log2 rounds.
  absl::Status AllGather(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::ranges::copy(own, all.begin());
    for (int known = 1; known < size_; known *= 2) {
      const size_t bytes = std::min(known, size_ - known) * own.size();
      const Parcel send{(rank_ + size_ - known) % size_, all.first(bytes)};
      const Parcel receive{(rank_ + known) % size_, all.subspan(known * own.size(), bytes)};
      RETURN_IF_ERROR(Trade(kGatherSlot, {&send, 1}, {&receive, 1}));
    }
    std::ranges::rotate(all, all.end() - static_cast<ptrdiff_t>(rank_ * own.size()));
    return absl::OkStatus();
  }

 private:
  absl::Status Trade(Slot slot, std::span<const Parcel> sends, std::span<const Parcel> receives) {
    std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> buffers;
    int peer = 0;
    const auto open = [&](const Parcel& parcel) -> auto& {
      peer = parcel.peer;
      return *buffers.emplace_back(
          context_->createUnboundBuffer(parcel.bytes.data(), parcel.bytes.size()));
    };
    try {
      for (const Parcel& parcel : receives) open(parcel).recv(parcel.peer, slot);
      for (const Parcel& parcel : sends) open(parcel).send(parcel.peer, slot);
      const std::chrono::milliseconds patience = patience_.load();
      auto buffer = buffers.begin();
      for (const Parcel& parcel : receives) {
        peer = parcel.peer;
        (*buffer++)->waitRecv(patience);
      }
      for (const Parcel& parcel : sends) {
        peer = parcel.peer;
        (*buffer++)->waitSend(patience);
      }
    } catch (const std::exception& error) {
      return Unavailable("lost rank {}: {}", peer, WithoutPlace(error));
    }
    return absl::OkStatus();
  }

  const int rank_;
  const int size_;
  std::shared_ptr<gloo::transport::Context> context_;
  std::atomic<std::chrono::seconds> patience_{std::chrono::hours(24)};
};

}  // namespace

absl::StatusOr<std::unique_ptr<GlooMesh>> GlooMesh::Listen(int rank, int size,
                                                           const std::string& host) {
  try {
    return std::make_unique<TcpMesh>(rank, size, host);
  } catch (const std::exception& error) {
    return Unavailable("cannot listen for the other ranks on {}: {}", host, WithoutPlace(error));
  }
}

absl::StatusOr<std::vector<std::unique_ptr<GlooMesh>>> GlooMesh::InOneProcess(int size) {
  std::vector<std::unique_ptr<GlooMesh>> meshes(size);
  std::vector<std::vector<std::string>> addresses(size);
  for (int rank = 0; rank < size; ++rank) {
    ASSIGN_OR_RETURN(meshes[rank], Listen(rank, size, "127.0.0.1"));
    auto list = addresses.begin();
    for (const std::string& address : meshes[rank]->Addresses()) (list++)->push_back(address);
  }
  std::vector<std::future<absl::Status>> connected(size);
  for (int rank = 0; rank < size; ++rank) {
    connected[rank] = std::async(std::launch::async,
                                 [&, rank] { return meshes[rank]->Connect(addresses[rank]); });
  }
  for (std::future<absl::Status>& each : connected) RETURN_IF_ERROR(each.get());
  return meshes;
}

}  // namespace tandem::transport
