#pragma once

#include <memory>
#include <mutex>

#include "transport/rdma/port.h"
#include "transport/socket.h"

namespace tandem::transport {

// How a peer reaches a queue pair. It travels as its bytes.
struct QueuePairAddress {
  ibv_gid gid{};
  uint32_t number = 0;
  uint32_t first_packet = 0;
  uint32_t lid = 0;
  uint32_t mtu = 0;
};

// One end of a reliable connection, for one thread. A wait fails when `control`, the socket to the
// same peer, has closed, or after kStallTimeout. After an error it is of no more use.
class QueuePair {
 public:
  // The port and the socket must outlive it.
  static absl::StatusOr<std::unique_ptr<QueuePair>> Open(const RdmaPort& port,
                                                         const Descriptor& control);

  const QueuePairAddress& address() const { return address_; }
  absl::Status Connect(const QueuePairAddress& peer);

  // The sending end. These wait while the send queue is full.
  absl::Status Write(ibv_sge from, const RemoteRegion& to);
  // The peer sees it only once all earlier writes have landed.
  absl::Status Signal();
  // Waits until the peer's card has acknowledged everything.
  absl::Status Drain() { return AwaitUnderWay(0); }

  // The receiving end. Each signal must be expected before it is sent.
  absl::Status ExpectSignal();
  absl::Status AwaitSignal() { return AwaitUnderWay(0); }

  // From any thread, at the receiving end. Once it returns, none of the peer's writes lands.
  void Destroy();

 private:
  QueuePair(const RdmaPort& port, const Descriptor& control) : port_(port), control_(control) {}

  absl::Status Post(ibv_send_wr request);
  absl::Status AwaitUnderWay(int most);
  absl::Status TakeCompletions();

  const RdmaPort& port_;
  const Descriptor& control_;
  PortState state_;
  QueuePairAddress address_;
  int under_way_ = 0;
  Verbs<ibv_comp_channel> events_{nullptr, ibv_destroy_comp_channel};
  Verbs<ibv_cq> completions_{nullptr, ibv_destroy_cq};
  std::mutex destroying_;
  Verbs<ibv_qp> pair_{nullptr, ibv_destroy_qp};
};

}  // namespace tandem::transport
