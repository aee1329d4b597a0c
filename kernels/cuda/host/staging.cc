#include "kernels/cuda/host/staging.h"

#include <unistd.h>

#include <algorithm>

namespace tandem::kernels::cuda {
namespace {

class GpuStagingBuffer final : public StagingBuffer {
 public:
  GpuStagingBuffer(Gpu& gpu, Owned<CUstream_st> stream, Owned<std::byte> memory, size_t bytes)
      : gpu_(gpu), stream_(std::move(stream)), memory_(std::move(memory)), bytes_(bytes) {
    // A link sends this memory in place of revoked pages, so it must not hold stale data.
    std::ranges::fill(buffer(), std::byte{});
  }

  std::span<std::byte> buffer() const override { return {memory_.get(), bytes_}; }

  absl::Status Copy(Direction direction, std::span<const std::span<std::byte>> pieces) override {
    const Driver& driver = gpu_.driver();
    absl::Status status;
    std::byte* host = memory_.get();
    for (auto piece = pieces.begin(); piece != pieces.end();) {
      // Adjacent pieces go as one copy.
      const std::byte* const first = piece->data();
      size_t bytes = 0;
      while (piece != pieces.end() && piece->data() == first + bytes) bytes += piece++->size();
      status.Update(
          gpu_.Check(direction == Direction::kToHost
                         ? driver.cuMemcpyDtoHAsync(host, AddressOf(first), bytes, stream_.get())
                         : driver.cuMemcpyHtoDAsync(AddressOf(first), host, bytes, stream_.get()),
                     "copying KV"));
      host += bytes;
    }
    status.Update(gpu_.Check(driver.cuStreamSynchronize(stream_.get()), "copying KV"));
    return status;
  }

 private:
  Gpu& gpu_;
  const Owned<CUstream_st> stream_;
  const Owned<std::byte> memory_;
  const size_t bytes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StagingBuffer>> GpuStagingAllocator::Allocate(size_t bytes) {
  ASSIGN_OR_RETURN(Owned<CUstream_st> stream, gpu_.MakeStream());
  ASSIGN_OR_RETURN(Owned<std::byte> memory, gpu_.AllocatePinned(bytes));
  return std::make_unique<GpuStagingBuffer>(gpu_, std::move(stream), std::move(memory), bytes);
}

// The driver exports whole pages of the host's size.
std::optional<StagingAllocator::DmaBuf> GpuStagingAllocator::Export(std::span<std::byte> memory) {
  const auto page = static_cast<uint64_t>(getpagesize());
  DmaBuf exported{-1, AddressOf(memory.data()) % page};
  const uint64_t bytes = (exported.offset + memory.size() + page - 1) / page * page;
  const CUresult result = gpu_.driver().cuMemGetHandleForAddressRange(
      &exported.descriptor, AddressOf(memory.data()) - exported.offset, bytes,
      CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  return result == CUDA_SUCCESS ? std::optional(exported) : std::nullopt;
}

}  // namespace tandem::kernels::cuda
