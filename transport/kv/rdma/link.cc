#include "transport/kv/rdma/link.h"

#include <spdlog/spdlog.h>

namespace tandem::transport {
namespace {

class RdmaLink final : public Link {
 public:
  RdmaLink(RdmaContext context, bool owns_port)
      : context_(std::move(context)), owns_port_(owns_port) {}

  std::string_view name() const override { return "rdma"; }

  absl::StatusOr<std::unique_ptr<Listener>> Listen(const ListenAddress& address,
                                                   const std::string& secret,
                                                   TicketTable& tickets) const override {
    ListenAddress own = address;
    if (!owns_port_) own.bind.port = 0;
    return ListenOverRdma(context_, own, secret, tickets);
  }

  absl::StatusOr<std::unique_ptr<Connection>> Connect(const GateAddress& receiver,
                                                      const KvMemory& /*memory*/,
                                                      const std::stop_token& stop) const override {
    return ConnectOverRdma(context_, receiver, stop);
  }

 private:
  const RdmaContext context_;
  const bool owns_port_;
};

}  // namespace

absl::StatusOr<RegisteredStaging> RdmaContext::OpenStaging(bool writable) const {
  ASSIGN_OR_RETURN(auto buffer, memory.staging()->Allocate(StagingBytes(memory.layout())));
  ASSIGN_OR_RETURN(LocalRegion region, port->Register(buffer->buffer(), writable));
  return RegisteredStaging{std::move(buffer), std::move(region)};
}

absl::StatusOr<std::shared_ptr<const Link>> OpenRdmaLink(const LinkOptions& options,
                                                         const KvMemory& memory, Side side,
                                                         bool owns_port) {
  RdmaContext context{memory, options.timeout, MakeTcpLink(options.timeout)};
  ASSIGN_OR_RETURN(context.port, RdmaPort::Open(options.rdma, memory.staging()));
  const bool writable = side == Side::kReceiver;
  auto pool = memory.staging() != nullptr
                  ? context.port->RegisterOnDevice(memory.bytes(), *memory.staging(), writable)
                  : context.port->Register(memory.bytes(), writable);
  if (pool.ok()) {
    context.pool = *std::move(pool);
  } else if (memory.staging() == nullptr) {
    return pool.status();
  }
  spdlog::info(
      "RDMA on {}{}", context.port->Description(),
      context.pool ? "" : "; the card cannot reach the GPU, so KV goes through pinned memory");
  return std::make_shared<RdmaLink>(std::move(context), owns_port);
}

}  // namespace tandem::transport
