// The only file through which tandem's own kernels reach the hardware. The tests compile the same
// kernels against an emulation of it, in tests/cuda/emulator/instructions.h.
//
// Shared memory is addressed by byte offset. A pair of BF16 values is one word, first value lowest.
#pragma once

#include <cuda_fp8.h>

#include <cstdint>

#include "kernels/cuda/args/kernel.h"

#define TANDEM_DEVICE __device__ __forceinline__
#define TANDEM_UNROLL _Pragma("unroll")
#define TANDEM_KEEP_LOOP _Pragma("unroll 1")
#define TANDEM_KERNEL(name)                                                       \
  extern "C" __global__ void __launch_bounds__(k##name.threads, k##name.resident) \
      name(const __grid_constant__ decltype(k##name)::Args p)
#if __CUDA_ARCH__ == 900
#define TANDEM_SM90 1
#endif

namespace tandem::kernels::cuda {

extern __shared__ __align__(1024) unsigned char shared_memory[];

TANDEM_DEVICE int Thread() { return threadIdx.x; }
TANDEM_DEVICE int Threads() { return blockDim.x; }
TANDEM_DEVICE int BlockX() { return blockIdx.x; }
TANDEM_DEVICE int BlockY() { return blockIdx.y; }
TANDEM_DEVICE int BlockZ() { return blockIdx.z; }
TANDEM_DEVICE int BlocksY() { return gridDim.y; }

// One clock for all of the GPU's multiprocessors.
TANDEM_DEVICE uint64_t Nanoseconds() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

TANDEM_DEVICE void SyncBlock() { __syncthreads(); }
TANDEM_DEVICE void SyncWarp() { __syncwarp(); }
TANDEM_DEVICE uint32_t ShuffleWord(uint32_t word, int lane_mask) {
  return __shfl_xor_sync(~0U, word, lane_mask);
}

template <typename T>
TANDEM_DEVICE T Load(const void* address) {
  return *static_cast<const T*>(address);
}
template <typename T>
TANDEM_DEVICE void Store(void* address, T value) {
  *static_cast<T*>(address) = value;
}
template <typename T>
TANDEM_DEVICE T LoadShared(int at) {
  return Load<T>(shared_memory + at);
}
template <typename T>
TANDEM_DEVICE void StoreShared(int at, T value) {
  Store(shared_memory + at, value);
}
// Returns the value from before.
template <typename T>
TANDEM_DEVICE T AtomicAdd(T* address, T value) {
  return atomicAdd(address, value);
}
TANDEM_DEVICE void AtomicOr(int* address, int bits) { atomicOr(address, bits); }
// Returns the value from before.
TANDEM_DEVICE int IncrementShared(int at) {
  return atomicAdd(reinterpret_cast<int*>(shared_memory + at), 1);
}

TANDEM_DEVICE int LeadingZeros(uint64_t bits) { return __clzll(bits); }
TANDEM_DEVICE float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
TANDEM_DEVICE uint32_t PackBf16(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}
// Subnormal numbers count.
TANDEM_DEVICE uint32_t MultiplyBf16(uint32_t a, uint32_t b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000U));
  return a;
}
// To E4M3, saturating.
TANDEM_DEVICE uint16_t PackFp8(float first, float second) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
}
// Result byte i is the byte of `word` that digit i of `digits` names, or zero for the digit 4.
TANDEM_DEVICE uint32_t PickBytes(uint32_t word, uint32_t digits) {
  return __byte_perm(word, 0, digits);
}

TANDEM_DEVICE uint32_t SharedAddress(int at) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory)) + at;
}

// Starts copying 16 bytes, or writing 16 zeros.
TANDEM_DEVICE void CopyAsync(int to, const void* from, bool zeros = false) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(to)),
               "l"(__cvta_generic_to_global(from)), "r"(zeros ? 0 : 16)
               : "memory");
}
TANDEM_DEVICE void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all but the thread's last `kPending` committed groups.
template <int kPending>
TANDEM_DEVICE void WaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Loads four matrices of 8×8 BF16 values. Lane 8m + r names row r of matrix m.
TANDEM_DEVICE void LoadMatrices(int row, uint32_t (&out)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(SharedAddress(row))
               : "memory");
}
TANDEM_DEVICE void LoadMatricesTransposed(int row, uint32_t (&out)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// sums[16×8] += a[16×16] · b[16×8], in BF16. Lane 4r + c holds sums (r, 2c), (r, 2c + 1) and the
// same of row r + 8. Its `a` are the pairs at k = 2c of those two rows, and then at k = 2c + 8. Its
// `b` are the pairs at k = 2c and k = 2c + 8 of column r.
TANDEM_DEVICE void Mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace tandem::kernels::cuda

#ifdef TANDEM_SM90
#include "kernels/cuda/device/instructions_sm90.h"
#endif
