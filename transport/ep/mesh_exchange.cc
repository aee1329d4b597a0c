#include "transport/ep/mesh_exchange.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <vector>

namespace tandem::ep {
namespace {

using transport::Direction;

// A message on its way. On the wire, its length comes before its bytes.
class MessageInTransit {
 public:
  explicit MessageInTransit(const MeshMessage& message)
      : message_(&message), length_(message.bytes.size()) {}

  const MeshMessage& message() const { return *message_; }
  bool sends() const { return message_->direction == Direction::kWrite; }
  bool done() const { return moved_ == sizeof length_ + length_; }

  // Moves as much as it can without waiting.
  absl::Status Advance() { return sends() ? Send() : Receive(); }

 private:
  std::span<std::byte> RestOfLength() {
    return std::as_writable_bytes(std::span(&length_, 1)).subspan(std::min(moved_, sizeof length_));
  }
  std::span<std::byte> RestOfBytes() const {
    return message_->bytes.first(length_).subspan(moved_ - std::min(moved_, sizeof length_));
  }

  absl::Status Send() {
    std::array<iovec, 2> parts{{{RestOfLength().data(), RestOfLength().size()},
                                {RestOfBytes().data(), RestOfBytes().size()}}};
    const msghdr header{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t sent = sendmsg(message_->socket->get(), &header, MSG_NOSIGNAL);
    if (sent >= 0) {
      moved_ += sent;
    } else if (errno != EAGAIN && errno != EINTR) {
      return transport::SystemError("the connection broke");
    }
    return absl::OkStatus();
  }

  absl::Status Receive() {
    const auto read = [&](std::span<std::byte> bytes) -> absl::Status {
      if (bytes.empty()) return absl::OkStatus();
      ASSIGN_OR_RETURN(const size_t received,
                       transport::MoveBytes(*message_->socket, Direction::kRead, bytes));
      moved_ += received;
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(read(RestOfLength()));
    if (moved_ < sizeof length_) return absl::OkStatus();
    if (length_ > message_->bytes.size()) {
      return Unavailable("it sent {} bytes, and there is room for {}", length_,
                         message_->bytes.size());
    }
    return read(RestOfBytes());
  }

  const MeshMessage* message_;
  uint64_t length_;
  // It counts the length's bytes too.
  size_t moved_ = 0;
};

absl::Status BlameRank(const MessageInTransit& transit, const absl::Status& status) {
  if (status.ok()) return status;
  return Unavailable("lost rank {}: {}", transit.message().rank, Message(status));
}

}  // namespace

absl::Status ExchangeMessages(std::span<const MeshMessage> messages,
                              std::chrono::milliseconds timeout) {
  std::vector<MessageInTransit> open(messages.begin(), messages.end());
  // Most sends fit into the kernel's buffer, and need no wait.
  for (MessageInTransit& transit : open) {
    if (transit.sends()) RETURN_IF_ERROR(BlameRank(transit, transit.Advance()));
  }
  std::vector<pollfd> watched;
  while (true) {
    std::erase_if(open, [](const MessageInTransit& transit) { return transit.done(); });
    if (open.empty()) return absl::OkStatus();
    watched.clear();
    for (const MessageInTransit& transit : open) {
      watched.push_back({transit.message().socket->get(), POLLIN});
      if (transit.sends()) watched.back().events = POLLOUT;
    }
    RETURN_IF_ERROR(BlameRank(open.front(), transport::WaitForAny(watched, timeout, "the peer")));
    for (size_t i = 0; i < open.size(); ++i) {
      if (watched[i].revents != 0) RETURN_IF_ERROR(BlameRank(open[i], open[i].Advance()));
    }
  }
}

}  // namespace tandem::ep
