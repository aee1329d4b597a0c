// The driver's functions for the device, its memory and its kernels. cuda.h declares them.
#include <cstdio>
#include <cstring>

#include "tests/cuda/emulator/async_units.h"
#include "tests/cuda/emulator/context.h"
#include "tests/cuda/emulator/module.h"

using tandem::emulator::Context;
using tandem::emulator::InContext;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_LAUNCH_FAILED ? Context::Get().fault.c_str()
                                            : "refused by the emulated driver";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = 0;
  return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "emulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* /*address*/, int /*size*/, CUdevice /*device*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemGetHandleForAddressRange(void* /*handle*/, CUdeviceptr /*address*/, size_t /*bytes*/,
                                       CUmemRangeHandleType /*type*/,
                                       unsigned long long /*flags*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const Context& context = Context::Get();
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, context.control.capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
      // Few enough to be quick, and enough to split contexts.
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 6},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, context.shared_bytes()}};
  if (!values.contains(attribute)) return CUDA_ERROR_NOT_SUPPORTED;
  *value = values.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice /*device*/) {
  Context& context = Context::Get();
  const std::lock_guard lock(context.mutex);
  if (context.users++ == 0) context.fault.clear();
  *handle = reinterpret_cast<CUcontext>(&context);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  Context& context = Context::Get();
  const std::lock_guard lock(context.mutex);
  --context.users;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  tandem::emulator::context_is_current = handle != nullptr;
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  *bytes = Context::Get().memory.capacity();
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return InContext([&](Context& context) {
    context.memory.SetExtraCapacity(context.control.extra_memory_bytes);
    *free = context.memory.free();
    *total = context.memory.capacity();
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return InContext([&](Context& context) {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (!context.fault.empty()) return CUDA_ERROR_LAUNCH_FAILED;
    *address = reinterpret_cast<CUdeviceptr>(context.memory.Allocate(bytes));
    return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return InContext([&](Context& context) {
    return context.memory.Free(reinterpret_cast<std::byte*>(address)) ? CUDA_SUCCESS
                                                                      : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return InContext([&](Context& context) {
    if (!context.fault.empty()) return CUDA_ERROR_LAUNCH_FAILED;
    *memory = std::malloc(bytes);
    context.control.pinned_bytes += static_cast<int64_t>(bytes);
    context.pinned[static_cast<std::byte*>(*memory)] = bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* memory) {
  return InContext([&](Context& context) {
    context.pinned.erase(static_cast<std::byte*>(memory));
    std::free(memory);
    return CUDA_SUCCESS;
  });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* data, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill fill) {
  if (type != CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 || rank != 2 || box[0] != 64 || steps[0] != 1 ||
      steps[1] != 1 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle != CU_TENSOR_MAP_SWIZZLE_128B || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || reinterpret_cast<uintptr_t>(data) % 16 != 0 ||
      strides[0] % 16 != 0 || box[1] > 256 || sizes[1] == 0 || sizes[1] > uint64_t{1} << 32) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *map = {};
  *reinterpret_cast<tandem::emulator::EmulatedMap*>(map) = {
      static_cast<const uint16_t*>(data), static_cast<int64_t>(sizes[0]),
      static_cast<int64_t>(sizes[1]), static_cast<int64_t>(strides[0] / 2),
      static_cast<int>(box[1])};
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  *module = reinterpret_cast<CUmodule>(&tandem::emulator::Functions());
  return InContext([](Context&) { return CUDA_SUCCESS; });
}

CUresult cuModuleUnload(CUmodule /*module*/) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  auto& functions = tandem::emulator::Functions();
  if (!functions.contains(name)) return CUDA_ERROR_NOT_FOUND;
  *function = reinterpret_cast<CUfunction>(&functions.at(name));
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return InContext([&](Context& context) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      return CUDA_ERROR_NOT_SUPPORTED;
    if (value > context.shared_bytes()) return CUDA_ERROR_INVALID_VALUE;
    reinterpret_cast<tandem::emulator::Function*>(function)->max_shared_bytes = value;
    return CUDA_SUCCESS;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
