#include "transport/kv/link.h"

#include <spdlog/spdlog.h>

#include "transport/kv/rdma/link.h"
#include "transport/kv/stream_link.h"

namespace tandem::transport {
namespace {

// Whether the user asked for RDMA, so that it is an error if RDMA cannot be used.
bool RequiresRdma(const LinkOptions& options) {
  return options.choice == "rdma" || (options.choice == "auto" && !options.rdma.device.empty());
}

}  // namespace

absl::Status CheckLinks(const LinkOptions& options) {
  const std::string& choice = options.choice;
  if (choice != "auto" && choice != "rdma" && choice != "shm" && choice != "tcp") {
    return InvalidArgument("--link '{}' is none of auto, rdma, shm and tcp", choice);
  }
  if (!RequiresRdma(options)) return absl::OkStatus();
  return Annotate(RdmaPort::Open(options.rdma, nullptr).status(), "the rdma link");
}

absl::StatusOr<Links> OpenLinks(const LinkOptions& options, const KvMemory& memory, Side side) {
  RETURN_IF_ERROR(CheckLinks(options));
  const bool any = options.choice == "auto";
  Links links;
  if (any || options.choice == "shm") links.push_back(MakeShmLink(options.timeout));
  if (any || options.choice == "tcp") links.push_back(MakeTcpLink(options.timeout));
  if (!any && options.choice != "rdma") return links;
  auto rdma = OpenRdmaLink(options, memory, side, /*owns_port=*/!any);
  if (rdma.ok()) {
    // Within a machine, shared memory is best for host memory. For a GPU it takes two more copies
    // than RDMA does.
    links.insert(links.begin() + (any && memory.staging() == nullptr ? 1 : 0), *std::move(rdma));
  } else if (RequiresRdma(options)) {
    return Annotate(rdma.status(), "the rdma link");
  } else if (!absl::IsNotFound(rdma.status())) {
    spdlog::warn("doing without RDMA: {}", Message(rdma.status()));
  }
  return links;
}

}  // namespace tandem::transport
