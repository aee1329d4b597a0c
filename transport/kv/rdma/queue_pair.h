#pragma once

#include <memory>
#include <mutex>

#include "base/timeouts.h"
#include "transport/kv/rdma/port.h"
#include "transport/socket.h"

namespace tandem::transport {

// How a peer reaches a queue pair. The struct is sent as its bytes.
struct QueuePairAddress {
  ibv_gid gid{};
  uint32_t number = 0;
  uint32_t first_psn = 0;
  uint32_t lid = 0;
  uint32_t mtu = 0;
};

// One end of a reliable connection, for one thread. A wait fails when `control`, the socket to the
// same peer, has closed, or after the timeout. After an error it must be discarded.
class QueuePair {
 public:
  // The port and the socket must outlive it.
  static absl::StatusOr<std::unique_ptr<QueuePair>> Open(const RdmaPort& port,
                                                         const Descriptor& control,
                                                         Timeouts::Duration timeout);

  const QueuePairAddress& address() const { return address_; }
  absl::Status Connect(const QueuePairAddress& peer);

  // The sending end. These wait while the send queue is full.
  absl::Status Write(ibv_sge from, const RemoteRegion& to);
  // Posts an empty write with immediate data. The peer sees it only once all earlier writes have
  // landed.
  absl::Status Signal();
  // Waits until the peer's NIC has acknowledged everything.
  absl::Status Drain() { return AwaitOutstanding(0); }

  // The receiving end. Each signal must be expected before it is sent.
  absl::Status ExpectSignal();
  absl::Status AwaitSignal() { return AwaitOutstanding(0); }

  // Any thread may call this at the receiving end. Once it returns, none of the peer's writes
  // lands.
  void Destroy();

 private:
  QueuePair(const RdmaPort& port, const Descriptor& control, Timeouts::Duration timeout)
      : port_(port), control_(control), timeout_(timeout) {}

  absl::Status Post(ibv_send_wr request);
  // Waits until at most `limit` work requests are outstanding.
  absl::Status AwaitOutstanding(int limit);
  absl::Status PollCompletions();

  const RdmaPort& port_;
  const Descriptor& control_;
  const Timeouts::Duration timeout_;
  PortState state_;
  QueuePairAddress address_;
  int outstanding_ = 0;
  Verbs<ibv_comp_channel> events_{nullptr, ibv_destroy_comp_channel};
  Verbs<ibv_cq> completions_{nullptr, ibv_destroy_cq};
  std::mutex destroy_mutex_;
  Verbs<ibv_qp> pair_{nullptr, ibv_destroy_qp};
};

}  // namespace tandem::transport
