#include "kernels/cuda/host/gpu.h"

#include <bit>

namespace tandem::kernels::cuda {
namespace {

std::atomic<int> chosen_gpu = 0;

absl::Status FindChosenGpu(const Driver& driver, CUdevice& device) {
  const int ordinal = chosen_gpu % std::max(Gpu::Count(), 1);
  return driver.Check(driver.cuDeviceGet(&device, ordinal), "finding a GPU");
}

}  // namespace

int Gpu::Count() {
  int count = 0;
  if (const auto driver = Driver::Get(); driver.ok()) (*driver)->cuDeviceGetCount(&count);
  return count;
}

void Gpu::Choose(int index) { chosen_gpu = index; }

absl::StatusOr<GpuProperties> GpuProperties::Read() {
  ASSIGN_OR_RETURN(const Driver* driver, Driver::Get());
  CUdevice device = 0;
  RETURN_IF_ERROR(FindChosenGpu(*driver, device));
  char name[256] = {};
  RETURN_IF_ERROR(
      driver->Check(driver->cuDeviceGetName(name, sizeof(name), device), "the GPU's name"));
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver->cuDeviceGetAttribute(&value, which, device);
    return value;
  };
  const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (major < 8) {
    return FailedPrecondition("{} has compute capability {}.{}, and 8.0 is needed", name, major,
                              minor);
  }
  char bus_address[32] = {};
  driver->cuDeviceGetPCIBusId(bus_address, sizeof(bus_address), device);
  size_t memory_bytes = 0;
  RETURN_IF_ERROR(driver->Check(driver->cuDeviceTotalMem(&memory_bytes, device), "the GPU's size"));
  return GpuProperties{name,
                       10 * major + minor,
                       attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                       attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                       bus_address,
                       memory_bytes};
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open(const void* image) {
  ASSIGN_OR_RETURN(GpuProperties properties, GpuProperties::Read());
  ASSIGN_OR_RETURN(const Driver* driver, Driver::Get());
  std::unique_ptr<Gpu> gpu(new Gpu(*driver, std::move(properties)));
  RETURN_IF_ERROR(FindChosenGpu(*driver, gpu->device_));
  RETURN_IF_ERROR(gpu->Check(driver->cuDevicePrimaryCtxRetain(&gpu->context_, gpu->device_),
                             "opening the GPU"));
  RETURN_IF_ERROR(
      gpu->Check(gpu->driver().cuModuleLoadData(&gpu->module_, image), "loading the kernels"));
  return gpu;
}

Gpu::~Gpu() {
  if (module_ != nullptr) driver().cuModuleUnload(module_);
  if (context_ != nullptr) driver_.cuDevicePrimaryCtxRelease(device_);
}

const Driver& Gpu::driver() const {
  driver_.cuCtxSetCurrent(context_);
  return driver_;
}

MemoryUsage Gpu::Usage() const {
  MemoryUsage usage{.held = held_};
  driver().cuMemGetInfo(&usage.free, &usage.total);
  return usage;
}

absl::StatusOr<Owned<std::byte>> Gpu::Allocate(size_t bytes) {
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    const auto mib = [](size_t size) { return static_cast<double>(size) / (1 << 20); };
    const MemoryUsage usage = Usage();
    return ResourceExhausted(
        "{} has too little memory: {:.1f} MiB are needed beyond the {:.1f} MiB that this worker "
        "holds, and {:.1f} MiB of {:.0f} MiB are free",
        properties_.name, mib(bytes), mib(usage.held), mib(usage.free), mib(usage.total));
  }
  RETURN_IF_ERROR(Check(result, "allocating GPU memory"));
  held_ += bytes;
  return Owned<std::byte>(reinterpret_cast<std::byte*>(address), [this, bytes](std::byte* data) {
    driver().cuMemFree(AddressOf(data));
    held_ -= bytes;
  });
}

absl::StatusOr<Owned<std::byte>> Gpu::AllocatePinned(size_t bytes) {
  void* memory = nullptr;
  RETURN_IF_ERROR(Check(driver().cuMemHostAlloc(&memory, bytes, 0), "pinning host memory"));
  return Owned<std::byte>(static_cast<std::byte*>(memory),
                          [this](std::byte* data) { driver().cuMemFreeHost(data); });
}

absl::StatusOr<Owned<CUstream_st>> Gpu::MakeStream(bool high_priority) {
  CUstream made = nullptr;
  RETURN_IF_ERROR(Check(
      driver().cuStreamCreateWithPriority(&made, CU_STREAM_NON_BLOCKING, high_priority ? -1 : 0),
      "making a stream"));
  return Owned<CUstream_st>(made, [this](CUstream stream) { driver().cuStreamDestroy(stream); });
}

absl::StatusOr<Owned<CUevent_st>> Gpu::MakeEvent() {
  CUevent made = nullptr;
  RETURN_IF_ERROR(Check(driver().cuEventCreate(&made, CU_EVENT_DISABLE_TIMING), "making an event"));
  return Owned<CUevent_st>(made, [this](CUevent event) { driver().cuEventDestroy(event); });
}

absl::Status Gpu::CopyNow(std::span<const std::byte> host, const void* device) {
  ASSIGN_OR_RETURN(const Owned<CUstream_st> stream, MakeStream());
  RETURN_IF_ERROR(
      Check(driver().cuMemcpyHtoDAsync(AddressOf(device), host.data(), host.size(), stream.get()),
            "copying to the GPU"));
  return Check(driver().cuStreamSynchronize(stream.get()), "copying to the GPU");
}

absl::StatusOr<CUfunction> Gpu::Function(const char* name) {
  if (const auto known = functions_.find(name); known != functions_.end()) return known->second;
  CUfunction function = nullptr;
  RETURN_IF_ERROR(Check(driver().cuModuleGetFunction(&function, module_, name), name));
  RETURN_IF_ERROR(
      Check(driver_.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       properties_.shared_bytes),
            name));
  return functions_[name] = function;
}

absl::StatusOr<TensorMap> Gpu::MapRows(const void* data, uint64_t rows, int width,
                                       int box_rows) const {
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(width), rows};
  const cuuint64_t strides[] = {sizeof(uint16_t) * width};
  const cuuint32_t box[] = {64, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map{};
  RETURN_IF_ERROR(
      Check(driver().cuTensorMapEncodeTiled(
                &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<void*>(data), sizes, strides,
                box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
            "making a tensor map"));
  return std::bit_cast<TensorMap>(map);
}

}  // namespace tandem::kernels::cuda
