// clang-format off
#include <cutlass/cutlass.h>
#include <cute/tensor.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
// clang-format on

#include "kernels/cuda/libraries/grouped_fp8.h"

namespace tandem::kernels::cuda {
namespace grouped {

using Fp8 = cutlass::float_e4m3_t;
using Bf16 = cutlass::bfloat16_t;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

using Size = cute::Shape<int, int, int>;
using Tile = cute::Shape<cute::_128, cute::_128, cute::_128>;
// Two blocks share a tile of rows.
using Cluster = cute::Shape<cute::_1, cute::_2, cute::_1>;
using Scales = cutlass::detail::Sm90BlockwiseScaleConfig<1, 128, 128, cute::GMMA::Major::K,
                                                         cute::GMMA::Major::K>;
using InScales = decltype(Scales::deduce_layoutSFA());
using WeightScales = decltype(Scales::deduce_layoutSFB());

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float,
    float, void, RowMajor*, 8, Bf16, RowMajor*, 8,
    cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Fp8, cute::tuple<RowMajor*, InScales*>, 16, Fp8,
    cute::tuple<ColumnMajor*, WeightScales*>, 16, float, Tile, Cluster,
    cutlass::gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperativeFP8Blockwise>::CollectiveOp;
using Gemm = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<Size>, Mainloop,
                                                  Epilogue>;
using Launcher = cutlass::gemm::device::GemmUniversalAdapter<Gemm>;

// CUTLASS reads an array of each of these, with an entry for each group.
struct Tables {
  Size* sizes;
  const Fp8** in;
  const Fp8** weights;
  const float** in_scales;
  const float** weight_scales;
  Bf16** out;
  Gemm::InternalStrideA* in_strides;
  Gemm::InternalStrideB* weight_strides;
  Gemm::InternalStrideD* out_strides;
  InScales* in_scale_layouts;
  WeightScales* weight_scale_layouts;
  // CUTLASS's own workspace follows them.
  std::byte* end;
};

Tables TablesOf(const GroupedFp8& p) {
  Tables t;
  t.end = p.work;
  const auto place = [&]<typename... T>(T*&... tables) {
    ((tables = reinterpret_cast<T*>(t.end), t.end += (sizeof(T) * p.groups + 255) / 256 * 256),
     ...);
  };
  place(t.sizes, t.in, t.weights, t.in_scales, t.weight_scales, t.out, t.in_strides,
        t.weight_strides, t.out_strides, t.in_scale_layouts, t.weight_scale_layouts);
  return t;
}

__global__ void FillTables(GroupedFp8 p, Tables t) {
  for (int g = threadIdx.x; g < p.groups; g += blockDim.x) {
    const ptrdiff_t first = p.offsets[g];
    const Size size{p.offsets[g + 1] - p.offsets[g], p.size_n, p.size_k};
    t.sizes[g] = size;
    t.in[g] = reinterpret_cast<const Fp8*>(p.in) + first * p.size_k;
    t.weights[g] = reinterpret_cast<const Fp8*>(p.weights[g].data);
    t.in_scales[g] = p.in_scales + first * (p.size_k / 128);
    t.weight_scales[g] = p.weights[g].scales;
    t.out[g] = static_cast<Bf16*>(p.out) + first * p.size_n;
    t.in_strides[g] = {p.size_k, {}, {}};
    t.weight_strides[g] = {p.size_k, {}, {}};
    t.out_strides[g] = {p.size_n, {}, {}};
    t.in_scale_layouts[g] = Scales::tile_atom_to_shape_SFA(size);
    t.weight_scale_layouts[g] = Scales::tile_atom_to_shape_SFB(size);
  }
}

Launcher::Arguments ArgumentsOf(const GroupedFp8& p, const Tables& t) {
  return {cutlass::gemm::GemmUniversalMode::kGrouped,
          {p.groups, t.sizes, nullptr},
          {t.in, t.in_strides, t.weights, t.weight_strides, t.in_scales, t.in_scale_layouts,
           t.weight_scales, t.weight_scale_layouts},
          {{}, nullptr, nullptr, t.out, t.out_strides},
          {0, p.multiprocessors}};
}

}  // namespace grouped

size_t GroupedFp8::WorkBytes() const {
  const grouped::Tables tables = grouped::TablesOf(*this);
  return tables.end - work + grouped::Launcher::get_workspace_size(ArgumentsOf(*this, tables));
}

const char* GroupedFp8::Run(CUstream stream) const {
  const grouped::Tables tables = grouped::TablesOf(*this);
  grouped::FillTables<<<1, 256, 0, stream>>>(*this, tables);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    return cudaGetErrorString(error);
  }
  const cutlass::Status status =
      grouped::Launcher().run(ArgumentsOf(*this, tables), tables.end, stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlass::cutlassGetStatusString(status);
}

}  // namespace tandem::kernels::cuda
