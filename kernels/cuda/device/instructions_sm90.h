// The part of instructions.h that only Hopper has.
#pragma once

namespace tandem::kernels::cuda {

// A warpgroup is four warps. Each takes a barrier of its own.
TANDEM_DEVICE void SyncWarpgroup() {
  asm volatile("bar.sync %0, 128;" ::"r"(1 + Thread() / 128) : "memory");
}
// Moves registers between warpgroups.
template <int kRegisters>
TANDEM_DEVICE void KeepRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
TANDEM_DEVICE void TakeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Lets TMA and wgmma see the thread's earlier stores to shared memory.
TANDEM_DEVICE void FenceAsyncProxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A barrier takes 8 bytes. A phase ends when its arrivals and its expected bytes have all come.
TANDEM_DEVICE void InitBarrier(int barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(barrier)),
               "r"(arrivals)
               : "memory");
}
TANDEM_DEVICE void Arrive(int barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(barrier)) : "memory");
}
TANDEM_DEVICE void ArriveExpecting(int barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(barrier)),
      "r"(bytes)
      : "memory");
}
// Waits for the end of a phase, which must be the current one or the one before. They count from 0.
TANDEM_DEVICE void WaitPhase(int barrier, int phase) {
  for (uint32_t ended = 0; ended == 0;) {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
        "p;}"
        : "=r"(ended)
        : "r"(SharedAddress(barrier)), "r"(phase & 1)
        : "memory");
  }
}

// These start TMA copies, which count their bytes on `barrier`.
TANDEM_DEVICE void CopyBulk(int to, const void* from, int bytes, int barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(SharedAddress(to)),
      "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(SharedAddress(barrier))
      : "memory");
}
TANDEM_DEVICE void CopyBox(int to, const TensorMap& map, int column, int row, int barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%2, %3}], [%4];" ::"r"(SharedAddress(to)),
      "l"(&map), "r"(column), "r"(row), "r"(SharedAddress(barrier))
      : "memory");
}

// Keeps the compiler from moving the use of registers across this point.
template <int kTiles>
TANDEM_DEVICE void PinRegisters(float (&sums)[kTiles][4]) {
  TANDEM_UNROLL
  for (int i = 0; i < 4 * kTiles; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

// Each wgmma on `sums` goes between these two, and nothing else may touch their registers
// meanwhile.
template <int kTiles>
TANDEM_DEVICE void BeginWgmma(float (&sums)[kTiles][4]) {
  PinRegisters(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
template <int kTiles>
TANDEM_DEVICE void WaitWgmma(float (&sums)[kTiles][4]) {
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
  PinRegisters(sums);
}

// Of BF16 rows of 128 bytes, swizzled. Rows of the next 64 columns are `leading` bytes on.
TANDEM_DEVICE uint64_t Descriptor(int at, int leading) {
  constexpr uint64_t kEightRows = 1024;
  return (SharedAddress(at) & 0x3FFFF) >> 4 | static_cast<uint64_t>(leading >> 4) << 16 |
         (kEightRows >> 4) << 32 | uint64_t{1} << 62;
}

#define TANDEM_SUMS_1(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define TANDEM_SUMS_4(i) \
  TANDEM_SUMS_1(i), TANDEM_SUMS_1(i + 1), TANDEM_SUMS_1(i + 2), TANDEM_SUMS_1(i + 3)
#define TANDEM_SUMS_16(i) \
  TANDEM_SUMS_4(i), TANDEM_SUMS_4(i + 4), TANDEM_SUMS_4(i + 8), TANDEM_SUMS_4(i + 12)

// sums[64×32] += a[64×16] · b[32×16]ᵀ. Each warp has 16 rows, and holds 8 columns as Mma does.
TANDEM_DEVICE void Wgmma(float (&sums)[4][4], uint64_t a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {"
      "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
      "}, %16, %17, 1, 1, 1, 0, 0;"
      : TANDEM_SUMS_4(0)
      : "l"(a), "l"(b));
}

// sums[64×256] += a[64×16] · b[16×256], with `a` held as for Mma.
TANDEM_DEVICE void Wgmma(float (&sums)[32][4], const uint32_t (&a)[4], uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
      "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
      "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"
      "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"
      "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,"
      "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"
      "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,"
      "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,"
      "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
      "}, {%128,%129,%130,%131}, %132, 1, 1, 1, 1;"
      : TANDEM_SUMS_16(0), TANDEM_SUMS_16(16)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

}  // namespace tandem::kernels::cuda
