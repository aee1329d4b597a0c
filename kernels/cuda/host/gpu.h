// One GPU: its context, its memory and a module of kernels.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kernels/cuda/args/kernel.h"
#include "kernels/cuda/host/driver.h"
#include "kernels/memory.h"

namespace tandem::kernels::cuda {

// The image of device/module.cu.
extern "C" const char tandem_cuda_image[];  // NOLINT(readability-identifier-naming)

// A resource of the driver. It must not outlive its Gpu.
template <typename T>
using Owned = std::unique_ptr<T, std::function<void(T*)>>;

struct GpuProperties {
  std::string name;
  // Such as 90 for Hopper.
  int capability = 0;
  int multiprocessors = 0;
  // For one block.
  int shared_bytes = 0;
  std::string bus_address;
  size_t memory_bytes = 0;

  // Of the chosen GPU. Fails if there is none, or if it is too old.
  static absl::StatusOr<GpuProperties> Read();
};

// Thread-safe, except for Function.
class Gpu {
 public:
  // Counts the GPUs that CUDA_VISIBLE_DEVICES leaves visible.
  static int Count();
  // Which of them the process uses, modulo their number.
  static void Choose(int index);
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(const void* image = tandem_cuda_image);
  ~Gpu();

  const GpuProperties& properties() const { return properties_; }
  // Also makes the context the calling thread's.
  const Driver& driver() const;
  absl::Status Check(CUresult result, std::string_view what) const {
    return driver_.Check(result, what);
  }

  // `held` counts what has come from Allocate.
  MemoryUsage Usage() const;

  absl::StatusOr<Owned<std::byte>> Allocate(size_t bytes);
  absl::StatusOr<Owned<std::byte>> AllocatePinned(size_t bytes);
  // The stream does not synchronize with other streams.
  absl::StatusOr<Owned<CUstream_st>> MakeStream(bool high_priority = false);
  absl::StatusOr<Owned<CUevent_st>> MakeEvent();
  // Copies on a stream of its own, and waits only for that stream.
  absl::Status CopyNow(std::span<const std::byte> host, const void* device);

  // A kernel that may use all of a block's shared memory.
  absl::StatusOr<CUfunction> Function(const char* name);

  // Makes a TMA descriptor for contiguous BF16 rows, in boxes of 64 columns with the 128-byte
  // swizzle.
  absl::StatusOr<TensorMap> MapRows(const void* data, uint64_t rows, int width, int box_rows) const;

 private:
  Gpu(const Driver& driver, GpuProperties properties)
      : driver_(driver), properties_(std::move(properties)) {}

  const Driver& driver_;
  const GpuProperties properties_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
  std::atomic<size_t> held_ = 0;
  absl::flat_hash_map<const char*, CUfunction> functions_;
};

}  // namespace tandem::kernels::cuda
