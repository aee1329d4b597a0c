#include <cpuid.h>

#include "kernels/cpu/cpu_device.h"

namespace tandem::kernels::cpu {
namespace {

// Clang's __builtin_cpu_supports does not know it.
bool HasAvxVnni() {
  unsigned words[4] = {};
  __get_cpuid_count(7, 1, &words[0], &words[1], &words[2], &words[3]);
  return (words[0] & bit_AVXVNNI) != 0;
}

}  // namespace

absl::StatusOr<const Isa*> ChooseIsa(const std::string& name) {
  // Every processor with AVX2 and FMA has F16C as well.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  const bool bf16 =
      vnni && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi");
  const auto needing = [&](bool present, const Isa& isa) -> absl::StatusOr<const Isa*> {
    if (present) return &isa;
    return FailedPrecondition(
        "--isa {}: this processor lacks {}; --isa reference runs anywhere, but slowly", name,
        name == "auto" ? isa.name : name);
  };
  if (name == "avx2") return needing(avx2, kAvx2);
  if (name == "auto" && !avx512) return needing(avx2, HasAvxVnni() ? kAvx2Vnni : kAvx2);
  // The BF16 dot product doubles the rate of AMD's cores. Intel's are no faster with it.
  if (name == "auto" || name == "avx512") {
    if (bf16 && __builtin_cpu_is("amd")) return &kAvx512Bf16;
    return needing(avx512, vnni ? kAvx512Vnni : kAvx512);
  }
  if (name == "avx2vnni") return needing(avx2 && HasAvxVnni(), kAvx2Vnni);
  if (name == "avx512vnni") return needing(vnni, kAvx512Vnni);
  if (name == "avx512f") return needing(avx512, kAvx512);
  if (name == "avx512bf16") return needing(bf16, kAvx512Bf16);
  return InvalidArgument(
      "--isa must be auto, reference, avx2, avx512, avx512f or avx512bf16, or on a GPU sm80 or "
      "sm90, not '{}'",
      name);
}

}  // namespace tandem::kernels::cpu
