#include "transport/kv/rdma/port.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "transport/kv/rdma/choices.h"
#include "transport/socket.h"

namespace tandem::transport {
namespace {

struct ActivePort {
  std::shared_ptr<ibv_context> context;
  uint8_t number;

  std::string Name() const { return fmt::format("{}:{}", context->device->name, number); }
};

std::vector<ActivePort> ActivePorts() {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count),
                                                                  ibv_free_device_list);
  std::vector<ActivePort> ports;
  for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
    ibv_context* opened = ibv_open_device(device);
    if (opened == nullptr) continue;
    const std::shared_ptr<ibv_context> context(opened, ibv_close_device);
    ibv_device_attr nic{};
    ibv_query_device(opened, &nic);
    for (uint8_t number = 1; number <= nic.phys_port_cnt; ++number) {
      ibv_port_attr port{};
      if (ibv_query_port(opened, number, &port) == 0 && port.state == IBV_PORT_ACTIVE) {
        ports.push_back({context, number});
      }
    }
  }
  std::ranges::sort(ports, {}, &ActivePort::Name);
  return ports;
}

PciLocation LocationOf(const std::filesystem::path& folder) {
  std::error_code missing;
  PciLocation location{std::filesystem::canonical(folder, missing)};
  std::ifstream(folder / "numa_node") >> location.numa_node;
  return location;
}

PciLocation LocationOfMemory(const StagingAllocator* staging) {
  if (staging != nullptr) {
    return LocationOf("/sys/bus/pci/devices/" + absl::AsciiStrToLower(staging->BusAddress()));
  }
  unsigned node = 0;
  getcpu(nullptr, &node);
  return {"", static_cast<int>(node)};
}

int Access(bool writable) {
  return writable ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RdmaPort>> RdmaPort::Open(const RdmaOptions& options,
                                                         const StagingAllocator* staging) {
  std::vector<ActivePort> ports = ActivePorts();
  if (ports.empty()) return NotFound("this machine has no active RDMA port");
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &ActivePort::Name);
  std::erase_if(ports, [&](const ActivePort& port) {
    const std::string& wanted = options.device;
    return !wanted.empty() && wanted != port.Name() && wanted != port.context->device->name;
  });
  if (ports.empty()) {
    return NotFound("no active RDMA port is {}; there are {}", options.device,
                    fmt::join(names, ", "));
  }
  std::vector<PciLocation> locations(ports.size());
  std::ranges::transform(ports, locations.begin(), [](const ActivePort& port) {
    return LocationOf(std::filesystem::path(port.context->device->ibdev_path) / "device");
  });
  const ActivePort& chosen =
      ports[NearestNic(locations, LocationOfMemory(staging), options.spread)];
  std::unique_ptr<RdmaPort> port(new RdmaPort(options, chosen.context, chosen.number));
  RETURN_IF_ERROR(Annotate(port->Prepare(), chosen.Name()));
  return port;
}

absl::Status RdmaPort::Prepare() {
  ibv_device_attr nic{};
  domain_.reset(ibv_alloc_pd(context_.get()));
  if (domain_ == nullptr || ibv_query_device(context_.get(), &nic) != 0) {
    return SystemError("cannot use the card");
  }
  queue_depth_ = std::min({options_.queue_depth, nic.max_qp_wr, nic.max_cqe - 1});
  ASSIGN_OR_RETURN(at_start_, State());
  return absl::OkStatus();
}

absl::StatusOr<PortState> RdmaPort::State() const {
  ibv_port_attr attributes{};
  if (ibv_query_port(context_.get(), number_, &attributes) != 0) {
    return SystemError("cannot use the port");
  }
  std::vector<ibv_gid_entry> table;
  for (int index = 0; index < attributes.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    if (options_.gid_index.value_or(index) == index &&
        ibv_query_gid_ex(context_.get(), number_, index, &entry, 0) == 0) {
      table.push_back(entry);
    }
  }
  const std::optional<ibv_gid_entry> gid = ChooseGid(table, number_);
  if (!gid) return FailedPrecondition("it has no GID {}", options_.gid_index.value_or(0));
  return PortState{attributes, *gid};
}

std::string RdmaPort::Description() const {
  const char* kinds[] = {"InfiniBand", "RoCE v1", "RoCE v2"};
  return fmt::format("{}, {}, GID {}", ActivePort{context_, number_}.Name(),
                     kinds[at_start_.gid.gid_type], at_start_.gid.gid_index);
}

absl::StatusOr<LocalRegion> RdmaPort::Register(std::span<std::byte> bytes, bool writable) const {
  const auto address = reinterpret_cast<uint64_t>(bytes.data());
  ibv_mr* region =
      ibv_reg_mr_iova2(domain(), bytes.data(), bytes.size(), address, Access(writable));
  if (region != nullptr) return LocalRegion({region, ibv_dereg_mr}, bytes);
  const char* hint = errno == ENOMEM ? "; raise the limit on locked memory (ulimit -l)" : "";
  return ResourceExhausted("cannot register {} MiB: {}{}", bytes.size() >> 20, ErrnoText(errno),
                           hint);
}

absl::StatusOr<LocalRegion> RdmaPort::RegisterOnDevice(std::span<std::byte> bytes,
                                                       StagingAllocator& staging,
                                                       bool writable) const {
  if (const std::optional<StagingAllocator::DmaBuf> exported = staging.Export(bytes)) {
    const Descriptor file(exported->descriptor);
    ibv_mr* region =
        ibv_reg_dmabuf_mr(domain(), exported->offset, bytes.size(),
                          reinterpret_cast<uint64_t>(bytes.data()), file.get(), Access(writable));
    if (region != nullptr) return LocalRegion({region, ibv_dereg_mr}, bytes);
  }
  return Register(bytes, writable);
}

}  // namespace tandem::transport
