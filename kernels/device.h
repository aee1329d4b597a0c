// A CPU or a GPU: its facts, its memory, its stream, and its operations by kind.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/status.h"
#include "kernels/memory.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/moe.h"
#include "kernels/ops/sampling.h"
#include "kernels/stream.h"

namespace tandem::kernels {

struct DeviceInfo {
  // Such as "cpu avx512, 2 threads".
  std::string description;
  // What decides the last bits of results: "cuda", or such as "cpu avx512". Disk caches are filed
  // by it, so these strings never change.
  std::string arithmetic;
  // A GPU's stream is asynchronous, and the host cannot address its memory.
  bool is_gpu = false;
  // The most rows that one call of Sample should get.
  int max_sample_rows = 0;
  // Whether Pack quantizes, to INT8 as well, and can put weights in a SharedArena.
  bool has_packed_formats = false;
  // If not, only Embed and Linear take F32 and F16 weights, and slowly: convert them to BF16.
  bool keeps_f32_weights = true;
};

// Operations run on the stream, and their pointers and spans are in device memory unless a comment
// says otherwise. Spans of weights or projections are host arrays, and are read only during the
// call. On a CPU, a row's result depends neither on the other rows nor on the number of threads.
// The parts live as long as the device. Not thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual Memory& memory() = 0;
  virtual Stream& stream() = 0;

  virtual ElementwiseOps& elementwise() = 0;
  virtual LinearOps& linear() = 0;
  virtual AttentionOps& attention() = 0;
  virtual MoeOps& moe() = 0;
  virtual SamplingOps& sampling() = 0;

  // Makes a CPU share its cores with the other devices that get this file, which holds their
  // CpuSharingTable and was empty at first. A GPU ignores it.
  virtual absl::Status ShareCores(int /*file*/) { return absl::OkStatus(); }
};

// `threads` may be 0, for one on each physical core. The error names the flag that is at fault.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& device,
                                                   const std::string& isa, int threads);

// Whether OpenDevice would take a GPU.
bool WantsGpu(const std::string& device, const std::string& isa);
// Returns 0 if there is no driver.
int CountGpus();
// The size of the GPU that UseGpu has chosen, which it does not open. 0 if there is none.
uint64_t GpuMemoryBytes();
// Makes the process use this GPU, modulo their number, instead of the first. Call it before opening
// any device.
void UseGpu(int index);

// Allocates `count` values of T on the device.
template <typename T>
absl::StatusOr<std::span<T>> AllocateArray(Device& device, size_t count) {
  ASSIGN_OR_RETURN(const std::span<std::byte> bytes, device.memory().Allocate(count * sizeof(T)));
  return std::span(reinterpret_cast<T*>(bytes.data()), count);
}

// Allocates a contiguous tensor on the device.
template <typename T = float>
absl::StatusOr<TensorViewOf<T>> AllocateTensor(Device& device, int rows, int cols) {
  ASSIGN_OR_RETURN(const auto array, AllocateArray<T>(device, static_cast<size_t>(rows) * cols));
  return TensorViewOf<T>{array.data(), rows, cols, cols};
}

// Returns a new copy of `values` on the device.
template <typename T>
absl::StatusOr<std::span<T>> CopyToDevice(Device& device, std::span<const T> values) {
  ASSIGN_OR_RETURN(const auto array, AllocateArray<T>(device, values.size()));
  device.stream().Upload(std::as_bytes(values), array.data());
  return array;
}

}  // namespace tandem::kernels
