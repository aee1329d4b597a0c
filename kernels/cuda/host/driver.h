// The functions of NVIDIA's driver that tandem calls.
#pragma once

#include <cuda.h>

#include "kernels/cuda/host/shared_library.h"

namespace tandem::kernels::cuda {

// clang-format off
#define TANDEM_DRIVER_FUNCTIONS(F)                                                                 \
  F(cuInit) F(cuDriverGetVersion) F(cuGetErrorString)                                              \
  F(cuDeviceGetCount) F(cuDeviceGet) F(cuDeviceGetName) F(cuDeviceGetAttribute)                    \
  F(cuDevicePrimaryCtxRetain) F(cuDevicePrimaryCtxRelease) F(cuCtxSetCurrent)                      \
  F(cuMemGetInfo) F(cuMemAlloc) F(cuMemFree) F(cuMemHostAlloc) F(cuMemFreeHost)                    \
  F(cuMemcpyHtoDAsync) F(cuMemcpyDtoHAsync) F(cuMemcpyDtoDAsync) F(cuTensorMapEncodeTiled)         \
  F(cuModuleLoadData) F(cuModuleUnload) F(cuModuleGetFunction) F(cuFuncSetAttribute)               \
  F(cuDeviceGetPCIBusId) F(cuMemGetHandleForAddressRange) F(cuLaunchKernel) F(cuLaunchHostFunc)    \
  F(cuStreamCreateWithPriority) F(cuStreamDestroy) F(cuStreamSynchronize) F(cuStreamWaitEvent)     \
  F(cuEventCreate) F(cuEventDestroy) F(cuEventRecord) F(cuEventSynchronize)                        \
  F(cuStreamBeginCapture) F(cuStreamEndCapture) F(cuGraphInstantiateWithFlags) F(cuGraphLaunch)    \
  F(cuGraphDestroy) F(cuGraphExecDestroy) F(cuDeviceTotalMem)
// clang-format on

struct Driver {
  // Opens and starts the driver, once for the process. NotFound means that there is none.
  static absl::StatusOr<const Driver*> Get();

  // `what` names the call.
  absl::Status Check(CUresult result, std::string_view what) const;

  TANDEM_DRIVER_FUNCTIONS(TANDEM_DECLARE_FUNCTION)
};

inline CUdeviceptr AddressOf(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

}  // namespace tandem::kernels::cuda
