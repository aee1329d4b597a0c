#include "transport/kv/rdma/queue_pair.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>

#include "base/random.h"

namespace tandem::transport {
namespace {

constexpr uint8_t kRetries = 7;

// Most of libibverbs returns an errno value.
absl::Status CheckVerb(int error, const char* what) {
  return error == 0 ? absl::OkStatus() : Unavailable("cannot {}: {}", what, ErrnoText(error));
}

}  // namespace

absl::StatusOr<std::unique_ptr<QueuePair>> QueuePair::Open(const RdmaPort& port,
                                                           const Descriptor& control,
                                                           Timeouts::Duration timeout) {
  std::unique_ptr<QueuePair> qp(new QueuePair(port, control, timeout));
  ASSIGN_OR_RETURN(qp->state_, port.State());
  ibv_context* context = port.domain()->context;
  qp->events_.reset(ibv_create_comp_channel(context));
  if (qp->events_ == nullptr) return SystemError("cannot make a completion channel");
  qp->completions_.reset(
      ibv_create_cq(context, port.queue_depth() + 1, nullptr, qp->events_.get(), 0));
  if (qp->completions_ == nullptr) return SystemError("cannot make a completion queue");
  ibv_qp_init_attr shape{.send_cq = qp->completions_.get(),
                         .recv_cq = qp->completions_.get(),
                         .cap = {.max_send_wr = static_cast<uint32_t>(port.queue_depth()),
                                 .max_recv_wr = 1,
                                 .max_send_sge = 1,
                                 .max_recv_sge = 1},
                         .qp_type = IBV_QPT_RC,
                         .sq_sig_all = 1};
  qp->pair_.reset(ibv_create_qp(port.domain(), &shape));
  if (qp->pair_ == nullptr) return SystemError("cannot make a queue pair");
  // The first PSN is random, so that late packets for an earlier queue pair with this number are
  // dropped.
  qp->address_ = {qp->state_.gid.gid, qp->pair_->qp_num,
                  static_cast<uint32_t>(RandomBits() & 0xFFFFFF), qp->state_.attributes.lid,
                  qp->state_.attributes.active_mtu};
  return qp;
}

absl::Status QueuePair::Connect(const QueuePairAddress& peer) {
  const RdmaOptions& options = port_.options();
  const ibv_gid& own = state_.gid.gid;
  ibv_qp_attr to{
      .path_mtu = static_cast<ibv_mtu>(std::clamp<uint32_t>(peer.mtu, IBV_MTU_256, address_.mtu)),
      .rq_psn = peer.first_psn,
      .sq_psn = address_.first_psn,
      .dest_qp_num = peer.number,
      .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
      .ah_attr = {.grh = {.dgid = peer.gid,
                          .sgid_index = static_cast<uint8_t>(state_.gid.gid_index),
                          .hop_limit = 64,
                          .traffic_class = static_cast<uint8_t>(options.traffic_class)},
                  .dlid = static_cast<uint16_t>(peer.lid),
                  .sl = static_cast<uint8_t>(options.service_level),
                  // Within an InfiniBand subnet, the LID alone addresses a port.
                  .is_global = state_.gid.gid_type != IBV_GID_TYPE_IB ||
                               (state_.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0 ||
                               own.global.subnet_prefix != peer.gid.global.subnet_prefix,
                  .port_num = port_.number()},
      .pkey_index = static_cast<uint16_t>(options.partition_index),
      .max_rd_atomic = 1,
      .max_dest_rd_atomic = 1,
      .min_rnr_timer = 12,
      .port_num = port_.number(),
      .timeout = static_cast<uint8_t>(options.timeout),
      .retry_cnt = kRetries,
      .rnr_retry = kRetries - 1};
  const std::pair<ibv_qp_state, int> transitions[] = {
      {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
      {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
      {IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                        IBV_QP_MAX_QP_RD_ATOMIC}};
  for (const auto& [state, fields] : transitions) {
    to.qp_state = state;
    RETURN_IF_ERROR(
        CheckVerb(ibv_modify_qp(pair_.get(), &to, IBV_QP_STATE | fields), "connect a queue pair"));
  }
  return absl::OkStatus();
}

absl::Status QueuePair::Write(ibv_sge from, const RemoteRegion& to) {
  return Post({.sg_list = &from,
               .num_sge = from.length > 0 ? 1 : 0,
               .opcode = IBV_WR_RDMA_WRITE,
               .wr = {.rdma = {to.address, static_cast<uint32_t>(to.key)}}});
}

absl::Status QueuePair::Signal() { return Post({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM}); }

absl::Status QueuePair::Post(ibv_send_wr request) {
  RETURN_IF_ERROR(AwaitOutstanding(port_.queue_depth() - 1));
  ++outstanding_;
  ibv_send_wr* refused = nullptr;
  return CheckVerb(ibv_post_send(pair_.get(), &request, &refused), "post a write");
}

absl::Status QueuePair::ExpectSignal() {
  const std::lock_guard lock(destroy_mutex_);
  if (pair_ == nullptr) return absl::CancelledError("the pages were withdrawn");
  ++outstanding_;
  ibv_recv_wr request{};
  ibv_recv_wr* refused = nullptr;
  return CheckVerb(ibv_post_recv(pair_.get(), &request, &refused), "post a receive");
}

void QueuePair::Destroy() {
  const std::lock_guard lock(destroy_mutex_);
  pair_.reset();
}

absl::Status QueuePair::PollCompletions() {
  ibv_wc done[32];
  int count = 0;
  while ((count = ibv_poll_cq(completions_.get(), std::size(done), done)) > 0) {
    outstanding_ -= count;
    for (const ibv_wc& each : std::span(done, count)) {
      if (each.status == IBV_WC_SUCCESS) continue;
      return Unavailable("an RDMA write failed: {}", ibv_wc_status_str(each.status));
    }
  }
  return count == 0 ? absl::OkStatus() : Unavailable("cannot read the completion queue");
}

absl::Status QueuePair::AwaitOutstanding(int limit) {
  while (outstanding_ > limit) {
    // Completions from before this request raise no event, so the queue is polled after it.
    RETURN_IF_ERROR(CheckVerb(ibv_req_notify_cq(completions_.get(), 0), "wait for the card"));
    RETURN_IF_ERROR(PollCompletions());
    if (outstanding_ <= limit) break;
    pollfd watched[] = {{events_->fd, POLLIN}, {control_.get(), POLLRDHUP}};
    RETURN_IF_ERROR(WaitForAny(watched, timeout_, "the card"));
    if (watched[1].revents != 0) return Unavailable("the peer closed the connection");
    if (watched[0].revents == 0) continue;
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    if (ibv_get_cq_event(events_.get(), &queue, &unused) != 0) {
      return SystemError("the card failed");
    }
    ibv_ack_cq_events(queue, 1);
  }
  return absl::OkStatus();
}

}  // namespace tandem::transport
