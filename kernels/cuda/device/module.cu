// All of tandem's own kernels, which are compiled into one image and loaded through the driver.
#include "kernels/cuda/device/dispatch.cuh"
#include "kernels/cuda/device/elementwise.cuh"
#include "kernels/cuda/device/gemm.cuh"
#include "kernels/cuda/device/kv.cuh"
#include "kernels/cuda/device/mla_sm80.cuh"
#include "kernels/cuda/device/moe.cuh"
#include "kernels/cuda/device/paged_attention.cuh"
#include "kernels/cuda/device/sampling.cuh"

#ifdef TANDEM_SM90
#include "kernels/cuda/device/mla_sm90.cuh"
#endif
