#include "bench/stand_in/connection.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace tandem::bench {
namespace {

// From RFC 9113.
constexpr std::string_view kPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
constexpr uint8_t kData = 0, kHeaders = 1, kSettings = 4, kPing = 6, kGoAway = 7, kWindowUpdate = 8;
constexpr uint8_t kEndStream = 1, kAck = 1, kEndHeaders = 4;
constexpr uint32_t kInitialWindowSetting = 4;
constexpr size_t kFrameHeaderBytes = 9;
constexpr int64_t kMaxFramePayload = 16384;

constexpr size_t kMessageHeaderBytes = 5;
constexpr uint32_t kOwnWindow = 1 << 30;

std::string BigEndian(uint32_t value, int bytes) {
  std::string out;
  while (bytes-- > 0) out += static_cast<char>(value >> 8 * bytes);
  return out;
}

uint32_t ReadBigEndian(std::string_view bytes) {
  uint32_t value = 0;
  for (const uint8_t byte : bytes) value = value << 8 | byte;
  return value;
}

// An HPACK literal. Both parts must be shorter than 127 bytes.
std::string Header(std::string_view name, std::string_view value) {
  return fmt::format("{}{}{}{}", BigEndian(name.size(), 2), name, BigEndian(value.size(), 1),
                     value);
}

}  // namespace

Poller::Poller() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {}

Poller::~Poller() { close(epoll_); }

void Poller::Poll(Clock::time_point deadline) const {
  const int64_t nanoseconds = std::max<int64_t>((deadline - Clock::now()).count(), 0);
  const timespec wait{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  std::array<epoll_event, 64> events;
  const int count = epoll_pwait2(epoll_, events.data(), events.size(), &wait, nullptr);
  TANDEM_CHECK(count >= 0 || errno == EINTR);
  for (int i = 0; i < count; ++i) static_cast<Connection*>(events[i].data.ptr)->Read();
}

Connection::Connection(const Poller& poller, const Address& address)
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)), unsent_(kPreface) {
  sockaddr_in peer{.sin_family = AF_INET, .sin_port = htons(address.port)};
  TANDEM_CHECK(inet_pton(AF_INET, address.host.c_str(), &peer.sin_addr) == 1);
  TANDEM_CHECK(connect(socket_, reinterpret_cast<sockaddr*>(&peer), sizeof peer) == 0);
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  epoll_event event{.events = EPOLLIN, .data = {.ptr = this}};
  TANDEM_CHECK(epoll_ctl(poller.descriptor(), EPOLL_CTL_ADD, socket_, &event) == 0);
  QueueFrame(kSettings, 0, 0, BigEndian(kInitialWindowSetting, 2) + BigEndian(kOwnWindow, 4));
  QueueFrame(kWindowUpdate, 0, 0, BigEndian(kOwnWindow, 4));
}

Connection::~Connection() { close(socket_); }

void Connection::Call(std::string_view path) {
  stream_ += 2;
  stream_window_ = first_window_;
  QueueFrame(kHeaders, kEndHeaders, stream_,
             Header(":method", "POST") + Header(":scheme", "http") + Header(":path", path) +
                 Header(":authority", "router") + Header("te", "trailers") +
                 Header("content-type", "application/grpc"));
}

void Connection::Send(const google::protobuf::MessageLite& message, bool last) {
  unframed_ += '\0' + BigEndian(message.ByteSizeLong(), 4);
  message.AppendToString(&unframed_);
  ending_ = last;
}

void Connection::Flush() {
  std::string_view rest = unframed_;
  while (true) {
    const int64_t size =
        std::min({std::ssize(rest), kMaxFramePayload, connection_window_, stream_window_});
    if (size <= 0) break;
    QueueFrame(kData, ending_ && size == std::ssize(rest) ? kEndStream : 0, stream_,
               rest.substr(0, size));
    rest.remove_prefix(size);
    connection_window_ -= size;
    stream_window_ -= size;
  }
  unframed_.erase(0, unframed_.size() - rest.size());
  if (unsent_.empty()) return;
  TANDEM_CHECK(send(socket_, unsent_.data(), unsent_.size(), MSG_NOSIGNAL) == std::ssize(unsent_));
  unsent_.clear();
}

void Connection::QueueFrame(uint8_t type, uint8_t flags, uint32_t stream,
                            std::string_view payload) {
  unsent_ += BigEndian(payload.size(), 3) + BigEndian(type << 8 | flags, 2) + BigEndian(stream, 4);
  unsent_ += payload;
}

void Connection::Read() {
  std::array<char, 1 << 16> buffer;
  const ssize_t count = recv(socket_, buffer.data(), buffer.size(), 0);
  TANDEM_CHECK(count > 0);
  std::string_view rest = part_of_frame_.append(buffer.data(), count);
  while (rest.size() >= kFrameHeaderBytes) {
    const size_t size = ReadBigEndian(rest.substr(0, 3));
    if (rest.size() < kFrameHeaderBytes + size) break;
    OnFrame(rest[3], rest[4], ReadBigEndian(rest.substr(5, 4)),
            rest.substr(kFrameHeaderBytes, size));
    rest.remove_prefix(kFrameHeaderBytes + size);
  }
  part_of_frame_.erase(0, part_of_frame_.size() - rest.size());
  Flush();
}

void Connection::OnFrame(uint8_t type, uint8_t flags, uint32_t stream, std::string_view payload) {
  TANDEM_CHECK(type != kGoAway);
  if (type == kData) {
    OnData(payload);
  } else if (type == kHeaders && (flags & kEndStream) != 0) {
    OnEnd();
  } else if (type == kWindowUpdate) {
    if (stream == 0) connection_window_ += ReadBigEndian(payload);
    if (stream == stream_) stream_window_ += ReadBigEndian(payload);
  } else if (type == kPing && flags != kAck) {
    QueueFrame(kPing, kAck, 0, payload);
  } else if (type == kSettings && flags != kAck) {
    for (; !payload.empty(); payload.remove_prefix(6)) {
      if (ReadBigEndian(payload.substr(0, 2)) != kInitialWindowSetting) continue;
      const int64_t window = ReadBigEndian(payload.substr(2, 4));
      stream_window_ += window - std::exchange(first_window_, window);
    }
    QueueFrame(kSettings, kAck, 0, "");
  }
}

void Connection::OnData(std::string_view bytes) {
  std::string_view rest = part_of_message_.append(bytes);
  while (rest.size() >= kMessageHeaderBytes) {
    const size_t size = ReadBigEndian(rest.substr(1, 4));
    if (rest.size() < kMessageHeaderBytes + size) break;
    OnMessage(rest.substr(kMessageHeaderBytes, size));
    rest.remove_prefix(kMessageHeaderBytes + size);
  }
  part_of_message_.erase(0, part_of_message_.size() - rest.size());
}

}  // namespace tandem::bench
