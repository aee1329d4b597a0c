#include "transport/link.h"

#include <spdlog/spdlog.h>

#include "transport/rdma/link.h"
#include "transport/stream_link.h"

namespace tandem::transport {
namespace {

// Whether it is an error if RDMA cannot be used.
bool WantsRdma(const LinkOptions& options) {
  return options.choice == "rdma" || (options.choice == "auto" && !options.rdma.device.empty());
}

}  // namespace

absl::Status CheckLinks(const LinkOptions& options) {
  const std::string& choice = options.choice;
  if (choice != "auto" && choice != "rdma" && choice != "shm" && choice != "tcp") {
    return InvalidArgument("--link '{}' is none of auto, rdma, shm and tcp", choice);
  }
  if (!WantsRdma(options)) return absl::OkStatus();
  return Annotate(RdmaPort::Open(options.rdma, nullptr).status(), "the rdma link");
}

absl::StatusOr<Links> OpenLinks(const LinkOptions& options, const PagedMemory& memory, End end) {
  RETURN_IF_ERROR(CheckLinks(options));
  const bool any = options.choice == "auto";
  Links links;
  for (const Link* link : {&ShmLink(), &TcpLink()}) {
    // They live for ever.
    if (any || link->name() == options.choice) links.emplace_back(link, [](const Link*) {});
  }
  if (!any && options.choice != "rdma") return links;
  auto rdma = OpenRdmaLink(options.rdma, memory, end, /*takes_port=*/!any);
  if (rdma.ok()) {
    // Within a machine, shared memory is best for a CPU, and needs two more copies from a GPU.
    links.insert(links.begin() + (any && memory.stager == nullptr ? 1 : 0), *std::move(rdma));
  } else if (WantsRdma(options)) {
    return Annotate(rdma.status(), "the rdma link");
  } else if (!absl::IsNotFound(rdma.status())) {
    spdlog::warn("doing without RDMA: {}", Message(rdma.status()));
  }
  return links;
}

}  // namespace tandem::transport
