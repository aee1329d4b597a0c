#include "transport/ep/all_to_all.h"

#include <algorithm>
#include <map>

namespace tandem::ep {
namespace {

std::map<int, size_t> SendAreaBytes(std::span<const AllToAllOp> ops) {
  std::map<int, size_t> areas;
  for (const AllToAllOp& op : ops) {
    areas[op.send_area] = std::max(areas[op.send_area], op.buffers.send.bytes());
  }
  return areas;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AllToAll>> AllToAll::Open(const Setup& setup) {
  return setup.device.info().is_gpu ? OpenOnGpu(setup) : OpenOnHost(setup);
}

size_t BufferBytes(std::span<const AllToAllOp> ops) {
  size_t bytes = 0;
  for (const auto& [area, area_bytes] : SendAreaBytes(ops)) bytes += area_bytes;
  for (const AllToAllOp& op : ops) bytes += op.buffers.send.bytes();
  return bytes;
}

void AssignBuffers(std::span<AllToAllOp> ops, std::byte* memory) {
  for (const auto& [area, bytes] : SendAreaBytes(ops)) {
    for (AllToAllOp& op : ops) {
      if (op.send_area == area) op.buffers.send.data = memory;
    }
    memory += bytes;
  }
  for (AllToAllOp& op : ops) {
    op.buffers.recv = op.buffers.send;
    op.buffers.recv.data = memory;
    memory += op.buffers.recv.bytes();
  }
}

}  // namespace tandem::ep
