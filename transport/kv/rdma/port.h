#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <span>
#include <string>

#include "base/staging.h"
#include "base/status.h"
#include "transport/kv/rdma/options.h"

namespace tandem::transport {

// Owns a libibverbs object, and has the function that frees it.
template <typename T>
using Verbs = std::unique_ptr<T, int (*)(T*)>;

// A peer's memory region, which this end may write. The struct is sent as its bytes.
struct RemoteRegion {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t key = 0;

  RemoteRegion Part(uint64_t offset, uint64_t size) const { return {address + offset, size, key}; }
};

// A registered memory region, which the NIC may use. It must not outlive its port.
class LocalRegion {
 public:
  LocalRegion(Verbs<ibv_mr> region, std::span<std::byte> bytes)
      : region_(std::move(region)), address_(reinterpret_cast<uint64_t>(bytes.data())) {}

  RemoteRegion ForPeer() const { return {address_, region_->length, region_->rkey}; }
  ibv_sge Part(uint64_t offset, uint64_t size) const {
    return {address_ + offset, static_cast<uint32_t>(size), region_->lkey};
  }

 private:
  Verbs<ibv_mr> region_;
  uint64_t address_;
};

// How the fabric addresses a port. A subnet manager, or an interface that restarts, changes it.
struct PortState {
  ibv_port_attr attributes{};
  ibv_gid_entry gid{};
};

// An active port of an RDMA NIC, with a protection domain. Thread-safe.
class RdmaPort {
 public:
  // Returns NotFound if the machine has no such port. `staging` is null for host memory.
  static absl::StatusOr<std::unique_ptr<RdmaPort>> Open(const RdmaOptions& options,
                                                        const StagingAllocator* staging);

  // Such as "mlx5_0:1, RoCE v2, GID 3".
  std::string Description() const;

  absl::StatusOr<PortState> State() const;

  // Peers may write it if it is `writable`.
  absl::StatusOr<LocalRegion> Register(std::span<std::byte> bytes, bool writable) const;
  // Registers a GPU's memory as a dma-buf, or else through the kernel's peer memory module.
  absl::StatusOr<LocalRegion> RegisterOnDevice(std::span<std::byte> bytes,
                                               StagingAllocator& staging, bool writable) const;

  const RdmaOptions& options() const { return options_; }
  ibv_pd* domain() const { return domain_.get(); }
  uint8_t number() const { return number_; }
  uint32_t max_message_bytes() const { return at_start_.attributes.max_msg_sz; }
  int queue_depth() const { return queue_depth_; }

 private:
  RdmaPort(RdmaOptions options, std::shared_ptr<ibv_context> context, uint8_t number)
      : options_(std::move(options)), context_(std::move(context)), number_(number) {}

  absl::Status Prepare();

  const RdmaOptions options_;
  const std::shared_ptr<ibv_context> context_;
  const uint8_t number_;
  Verbs<ibv_pd> domain_{nullptr, ibv_dealloc_pd};
  PortState at_start_;
  int queue_depth_ = 0;
};

}  // namespace tandem::transport
