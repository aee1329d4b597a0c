#include "transport/rdma/link.h"

#include <spdlog/spdlog.h>

namespace tandem::transport {
namespace {

class RdmaLink final : public Link {
 public:
  RdmaLink(RdmaEnd end, bool takes_port) : end_(std::move(end)), takes_port_(takes_port) {}

  std::string_view name() const override { return "rdma"; }

  absl::StatusOr<std::unique_ptr<Inlet>> Listen(const ListenAddress& address,
                                                TicketTable& tickets) const override {
    ListenAddress own = address;
    if (!takes_port_) own.bind.port = 0;
    return ListenOverRdma(end_, own, tickets);
  }

  absl::StatusOr<std::unique_ptr<Outlet>> Dial(const std::string& address,
                                               const PagedMemory& /*memory*/) const override {
    return DialOverRdma(end_, address);
  }

 private:
  const RdmaEnd end_;
  const bool takes_port_;
};

}  // namespace

absl::StatusOr<RdmaEnd::Staged> RdmaEnd::OpenStage(bool writable) const {
  ASSIGN_OR_RETURN(auto stage, memory.stager->OpenStage(memory.StagePages() * memory.page_bytes));
  ASSIGN_OR_RETURN(LocalRegion region, port->Register(stage->buffer(), writable));
  return Staged{std::move(stage), std::move(region)};
}

absl::StatusOr<std::shared_ptr<const Link>> OpenRdmaLink(const RdmaOptions& options,
                                                         const PagedMemory& memory, End end,
                                                         bool takes_port) {
  RdmaEnd own{memory};
  ASSIGN_OR_RETURN(own.port, RdmaPort::Open(options, memory.stager));
  const bool writable = end == End::kReceiver;
  auto pool = memory.stager != nullptr
                  ? own.port->RegisterOnDevice(memory.bytes, *memory.stager, writable)
                  : own.port->Register(memory.bytes, writable);
  if (pool.ok()) {
    own.pool = *std::move(pool);
  } else if (memory.stager == nullptr) {
    return pool.status();
  }
  spdlog::info("RDMA on {}{}", own.port->Description(),
               own.pool ? "" : "; the card cannot reach the GPU, so KV goes through pinned memory");
  return std::make_shared<RdmaLink>(std::move(own), takes_port);
}

}  // namespace tandem::transport
