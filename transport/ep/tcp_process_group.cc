#include "transport/ep/tcp_process_group.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>

#include "transport/ep/mesh_exchange.h"
#include "transport/wait_while_awake.h"

namespace tandem::ep {
namespace {

// How long a rank waits for another to connect or to answer while the mesh forms.
constexpr std::chrono::seconds kMeshTimeout{150};

// Each sequence of calls has its own connection between every two ranks, since the sequences run at
// the same time. In a unit of 144 ranks, a rank has 286 connections.
enum Sequence { kExpertCalls, kStepCalls, kSequences };

class MeshProcessGroup final : public TcpProcessGroup {
 public:
  MeshProcessGroup(int rank, int size, std::string host)
      : rank_(rank),
        size_(size),
        host_(std::move(host)),
        sockets_(static_cast<size_t>(size) * kSequences) {}

  absl::Status OpenPort() {
    ASSIGN_OR_RETURN(transport::Descriptor listener, transport::ListenTcp({host_, 0}));
    ASSIGN_OR_RETURN(const Address local, transport::LocalAddress(listener));
    address_ = {local.ToString(), transport::NewSecret()};
    transport::LobbyOptions options{.name = "the mesh's port"};
    options.capacity = std::max<size_t>(options.capacity, size_);
    gate_ = transport::OpenGate(std::move(listener), address_.secret, options,
                                std::bind_front(&MeshProcessGroup::OnAdmitted, this));
    return absl::OkStatus();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::string host() const override { return host_; }
  void SetTimeout(std::chrono::milliseconds timeout) override { timeout_ = timeout; }
  const transport::GateAddress& address() const override { return address_; }

  // Each rank calls the ranks below it. It begins with the nearest, so that not all call one rank
  // at once.
  absl::Status Connect(std::span<const transport::GateAddress> addresses) override {
    if (std::ssize(addresses) != size_) {
      return InvalidArgument("{} addresses for {} ranks", addresses.size(), size_);
    }
    for (int peer = rank_ - 1; peer >= 0; --peer) {
      for (const Sequence sequence : {kExpertCalls, kStepCalls}) {
        RETURN_IF_ERROR(Annotate(Call(addresses[peer], peer, sequence),
                                 fmt::format("cannot connect to rank {}", peer)));
      }
    }
    RETURN_IF_ERROR(AwaitCallers());
    gate_.reset();
    for (const transport::Descriptor& socket : sockets_) {
      if (socket.valid()) RETURN_IF_ERROR(transport::SetNoDelay(socket));
    }
    return absl::OkStatus();
  }

  absl::Status AllToAll(const AllToAllBuffers& buffers, Channel channel) override {
    const Sequence sequence = channel == Channel::kExperts ? kExpertCalls : kStepCalls;
    const int own = buffers.PeerOf(rank_);
    const auto filled = [&](int peer) {
      return std::span(buffers.send.Header(peer),
                       buffers.send.BytesFor(RecordCount(buffers.send, peer)));
    };
    std::ranges::copy(filled(own), buffers.recv.Header(own));
    // Each rank begins with another peer.
    std::vector<MeshMessage> messages;
    for (int i = 1; i < buffers.send.peers; ++i) {
      const int peer = (own + i) % buffers.send.peers;
      const std::span room(buffers.recv.Header(peer), buffers.recv.BytesFor(buffers.recv.capacity));
      messages.push_back(From(buffers.RankOf(peer), sequence, room));
      messages.push_back(To(buffers.RankOf(peer), sequence, filled(peer)));
    }
    absl::Status status = Exchange(messages);
    if (!status.ok()) Clear(buffers.recv);
    return status;
  }

  absl::Status AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::ranges::copy(own, all.begin());
    RETURN_IF_ERROR(GatherAroundRing(all, [&](int parts) { return parts * own.size(); }));
    std::ranges::rotate(all, all.end() - static_cast<ptrdiff_t>(rank_ * own.size()));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> AllGatherParts(std::string_view own) override {
    ASSIGN_OR_RETURN(const std::vector<size_t> sizes, AllGather(*this, own.size()));
    std::vector<size_t> offsets(size_ + 1);
    for (int i = 0; i < size_; ++i) offsets[i + 1] = offsets[i] + sizes[(rank_ + i) % size_];
    std::vector<std::string> parts(size_);
    if (offsets.back() == 0) return parts;
    std::string all(own);
    all.resize(offsets.back());
    RETURN_IF_ERROR(GatherAroundRing(std::as_writable_bytes(std::span(all)),
                                     [&](int count) { return offsets[count]; }));
    for (int i = 0; i < size_; ++i) {
      parts[(rank_ + i) % size_] = all.substr(offsets[i], offsets[i + 1] - offsets[i]);
    }
    return parts;
  }

 private:
  // A connection's index in `sockets_`. A caller sends its own as the handshake's label.
  static size_t Slot(int rank, Sequence sequence) {
    return static_cast<size_t>(rank) * kSequences + sequence;
  }

  // Bruck's algorithm: each round doubles the parts that a rank has, so it takes log2(size) rounds.
  // `all` begins with this rank's part, and gets those of the following ranks around the ring.
  // `bytes_of(n)` is the size of the first n parts in that order.
  template <typename BytesOf>
  absl::Status GatherAroundRing(std::span<std::byte> all, BytesOf bytes_of) {
    for (int known = 1; known < size_; known *= 2) {
      const int parts = std::min(known, size_ - known);
      const MeshMessage messages[] = {
          From((rank_ + known) % size_, kStepCalls,
               all.first(bytes_of(known + parts)).subspan(bytes_of(known))),
          To((rank_ + size_ - known) % size_, kStepCalls, all.first(bytes_of(parts)))};
      RETURN_IF_ERROR(Exchange(messages));
    }
    return absl::OkStatus();
  }

  absl::Status Call(const transport::GateAddress& gate, int peer, Sequence sequence) {
    ASSIGN_OR_RETURN(const Address address, Address::Parse(gate.address));
    ASSIGN_OR_RETURN(sockets_[Slot(peer, sequence)],
                     transport::PassGate({.connect = [&] { return transport::ConnectTcp(address); },
                                          .secret = gate.secret,
                                          .label = Slot(rank_, sequence),
                                          .timeout = kMeshTimeout}));
    return absl::OkStatus();
  }

  void OnAdmitted(transport::Descriptor socket, uint64_t slot) {
    if (slot < Slot(rank_ + 1, kExpertCalls) || slot >= sockets_.size()) return;
    const std::lock_guard lock(mutex_);
    sockets_[slot] = std::move(socket);
    admitted_.notify_all();
  }

  absl::Status AwaitCallers() {
    std::unique_lock lock(mutex_);
    for (int peer = rank_ + 1; peer < size_; ++peer) {
      const auto has_called = [&] {
        return std::ranges::all_of(
            std::span(sockets_).subspan(Slot(peer, kExpertCalls), kSequences),
            &transport::Descriptor::valid);
      };
      const auto wait = [&](auto slice) { return admitted_.wait_for(lock, slice, has_called); };
      if (!transport::WaitWhileAwake(kMeshTimeout, wait)) {
        return Unavailable("rank {} did not connect within {} s", peer, kMeshTimeout.count());
      }
    }
    return absl::OkStatus();
  }

  MeshMessage From(int rank, Sequence sequence, std::span<std::byte> room) const {
    return {rank, &sockets_[Slot(rank, sequence)], transport::Direction::kRead, room};
  }
  MeshMessage To(int rank, Sequence sequence, std::span<std::byte> bytes) const {
    return {rank, &sockets_[Slot(rank, sequence)], transport::Direction::kWrite, bytes};
  }

  // An error may leave half a message on a connection, so all later calls repeat that error.
  absl::Status Exchange(std::span<const MeshMessage> messages) {
    std::unique_lock lock(mutex_);
    RETURN_IF_ERROR(first_error_);
    lock.unlock();
    absl::Status status = ExchangeMessages(messages, timeout_);
    lock.lock();
    first_error_.Update(status);
    return status;
  }

  const int rank_;
  const int size_;
  const std::string host_;
  transport::GateAddress address_;
  std::atomic<std::chrono::milliseconds> timeout_{std::chrono::hours(24)};

  std::mutex mutex_;
  std::condition_variable admitted_;
  // While the gate is open, the lock guards the connections to higher ranks.
  std::vector<transport::Descriptor> sockets_;
  absl::Status first_error_;
  std::unique_ptr<transport::Lobby> gate_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TcpProcessGroup>> TcpProcessGroup::Listen(int rank, int size,
                                                                         const std::string& host) {
  auto group = std::make_unique<MeshProcessGroup>(rank, size, host);
  if (size > 1) RETURN_IF_ERROR(Annotate(group->OpenPort(), "the port for the other ranks"));
  return group;
}

absl::StatusOr<std::vector<std::unique_ptr<TcpProcessGroup>>> TcpProcessGroup::InOneProcess(
    int size) {
  std::vector<std::unique_ptr<TcpProcessGroup>> groups(size);
  std::vector<transport::GateAddress> addresses(size);
  for (int rank = 0; rank < size; ++rank) {
    ASSIGN_OR_RETURN(groups[rank], Listen(rank, size, "127.0.0.1"));
    addresses[rank] = groups[rank]->address();
  }
  // The highest rank waits for no caller, and each lower one only for those before it.
  for (int rank = size - 1; rank >= 0; --rank) RETURN_IF_ERROR(groups[rank]->Connect(addresses));
  return groups;
}

}  // namespace tandem::ep
