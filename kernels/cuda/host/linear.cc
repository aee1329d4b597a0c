#include "kernels/cuda/host/linear.h"

#include "kernels/cuda/libraries/grouped_fp8.h"

namespace tandem::kernels::cuda {
namespace {

// Large tiles read less, but few of them leave SMs idle.
const GemmTiling& TilingFor(int rows) { return rows > 64 ? kLargeTiling : kSmallTiling; }

}  // namespace

Values CudaLinear::Bf16Scratch(Scratch& memory, int rows, int width) {
  const int stride = PaddedK(width);
  return {memory.Get<uint16_t>(stream_, static_cast<size_t>(Bucket(rows)) * stride), true, stride};
}

Values CudaLinear::AsBf16(Input& in) {
  if (!in.bf16) {
    in.bf16 = Bf16Scratch(bf16_, in.rows, in.cols);
    stream_.Launch(kConvert, {Bucket(in.rows)},
                   {CountOf(in), in.values, *in.bf16, 1, in.cols, in.bf16->stride});
  }
  return *in.bf16;
}

const QuantizeArgs& CudaLinear::AsFp8(Input& in, bool by_block) {
  if (!in.fp8) {
    const int rows = Bucket(in.rows);
    const int blocks = in.cols / kFp8BlockSize;
    auto* values = fp8_.Get<uint8_t>(stream_, static_cast<size_t>(rows) * in.cols);
    auto* scales = fp8_scales_.Get<float>(stream_, static_cast<size_t>(rows) * blocks);
    in.fp8 = {CountOf(in),           in.values,          {values, in.cols, in.cols}, scales,
              by_block ? 1 : blocks, by_block ? rows : 1};
    stream_.Launch(kQuantize, {rows}, *in.fp8);
  }
  return *in.fp8;
}

template <typename Group>
const Weights* CudaLinear::Table(std::span<const Group> groups, Matrix Group::*matrix) {
  table_key_.clear();
  for (const Group& group : groups) table_key_.push_back((group.*matrix).data);
  // Each rebalance leaves tables behind. Those that are still in use are made again.
  constexpr size_t kMaxTables = 4096;
  if (tables_.size() > kMaxTables) {
    for (auto& [key, old] : tables_) stream_.Retire(std::move(old));
    tables_.clear();
  }
  Owned<std::byte>& table = tables_[table_key_];
  if (table == nullptr) {
    std::vector<Weights> weights;
    for (const Group& group : groups)
      weights.push_back({(group.*matrix).data, (group.*matrix).f32_scales()});
    table = stream_.ValueOf(stream_.gpu().Allocate(sizeof(Weights) * weights.size()));
    stream_.Upload(std::as_bytes(std::span(weights)), table.get());
  }
  return reinterpret_cast<const Weights*>(table.get());
}

void CudaLinear::Launch(const Matrix& like, const GemmTiling& tiling, int row_tiles, int heads,
                        const GemmArgs& args) {
  const bool fp8 = like.format == WeightFormat::kFp8;
  if (!fp8 && like.format != WeightFormat::kBf16) {
    stream_.SetError(Unimplemented("on a GPU, only a projection can have F32 or F16 weights"));
  }
  const auto& small = fp8 ? kSmallFp8Gemm : kSmallBf16Gemm;
  const auto& large = fp8 ? kLargeFp8Gemm : kLargeBf16Gemm;
  stream_.Launch(&tiling == &kSmallTiling ? small : large,
                 {CeilDiv(like.rows, tiling.side), row_tiles, heads, tiling.SharedBytes(fp8)},
                 args);
}

bool CudaLinear::TryCublas(Input& in, const Matrix& matrix, Values out, const float* bias, bool add,
                           bool padded_out) {
  if (cublas_ == nullptr || !Cublas::Takes(matrix)) return false;
  // The library writes the whole bucket's rows, and needs them aligned.
  const int rows = Bucket(in.rows);
  const bool direct = (padded_out || rows == in.rows) && bias == nullptr && out.stride % 8 == 0 &&
                      AddressOf(out.data) % 16 == 0;
  CublasGemm gemm{matrix, PaddedK(matrix.cols), rows, out, direct && add};
  if (!direct) {
    gemm.out = {wide_.Get<float>(stream_, static_cast<size_t>(rows) * matrix.rows), false,
                matrix.rows};
  }
  if (matrix.format == WeightFormat::kFp8) {
    const QuantizeArgs& fp8 = AsFp8(in, /*by_block=*/true);
    gemm.in = fp8.out.data;
    gemm.in_scales = fp8.scales;
  } else {
    gemm.in = AsBf16(in).data;
  }
  LibraryCall call = cublas_->Prepare(gemm);
  if (!call) return false;
  stream_.Call(gemm, std::move(call));
  if (!direct) {
    stream_.Launch(kConvert, {rows},
                   {CountOf(in), gemm.out, out, 1, matrix.rows, matrix.rows, {}, bias, add});
  }
  return true;
}

void CudaLinear::DenseGemm(Input& in, const Matrix& matrix, Values out, const float* bias, bool add,
                           bool padded_out) {
  if (TryCublas(in, matrix, out, bias, add, padded_out)) return;
  const Values rows = AsBf16(in);
  const GemmTiling& tiling = TilingFor(Bucket(in.rows));
  Launch(matrix, tiling, CeilDiv(Bucket(in.rows), tiling.side), 1,
         {CountOf(in),
          rows,
          matrix.cols,
          matrix.rows,
          out,
          {matrix.data, matrix.f32_scales()},
          nullptr,
          nullptr,
          bias,
          add});
}

void CudaLinear::Linear(TensorView in, std::span<const Projection> projections) {
  if (in.rows > kGpuGemmRows) {
    for (int first = 0; first < in.rows; first += kGpuGemmRows) {
      const int rows = std::min(kGpuGemmRows, in.rows - first);
      std::vector<Projection> slab(projections.begin(), projections.end());
      for (Projection& p : slab) p.out = p.out.Slice(first, rows);
      Linear(in.Slice(first, rows), slab);
    }
    return;
  }
  Input input{ValuesOf(in), in.cols, in.rows};
  for (const Projection& p : projections) {
    if (p.weights.format != WeightFormat::kF32) {
      DenseGemm(input, p.weights, ValuesOf(p.out), p.bias, p.add, /*padded_out=*/false);
      continue;
    }
    stream_.Launch(kF32Gemm,
                   {CeilDiv(p.weights.rows, kF32TileN), CeilDiv(Bucket(in.rows), kF32TileM)},
                   {CountOf(input), ViewOf(in), reinterpret_cast<const float*>(p.weights.data),
                    ViewOf(p.out.Columns(0, p.weights.rows)), p.bias, p.add});
  }
}

template <typename RunGemm>
CudaLinear::Input CudaLinear::SwiGlu(const Input& in, int width, RunGemm run_gemm) {
  const Values gate = Bf16Scratch(gate_, in.rows, width);
  const Values up = Bf16Scratch(up_, in.rows, width);
  const Values hidden = Bf16Scratch(hidden_, in.rows, width);
  run_gemm(&Mlp::gate, gate);
  run_gemm(&Mlp::up, up);
  stream_.Launch(kConvert, {Bucket(in.rows)},
                 {CountOf(in), up, hidden, 1, width, hidden.stride, gate});
  return {hidden, width, in.rows, in.count, hidden};
}

void CudaLinear::AddMlp(TensorView in, const Mlp& mlp, TensorView out) {
  for (; in.rows > kGpuGemmRows; in = in.Slice(kGpuGemmRows, in.rows - kGpuGemmRows)) {
    AddMlp(in.First(kGpuGemmRows), mlp, out.First(kGpuGemmRows));
    out = out.Slice(kGpuGemmRows, out.rows - kGpuGemmRows);
  }
  Input input{ValuesOf(in), in.cols, in.rows};
  Input hidden = SwiGlu(input, mlp.up.rows, [&](Matrix Mlp::*matrix, Values to) {
    DenseGemm(input, mlp.*matrix, to, nullptr, /*add=*/false, /*padded_out=*/true);
  });
  DenseGemm(hidden, mlp.down, ValuesOf(out), nullptr, /*add=*/true, /*padded_out=*/false);
}

void CudaLinear::GroupedGemm(Input& in, std::span<const Mlp> experts, Matrix Mlp::*matrix,
                             const int32_t* offsets, Values out) {
  const Matrix& like = experts[0].*matrix;
  const auto groups = static_cast<int>(experts.size());
  const Weights* table = Table(experts, matrix);
  if (cutlass_ && like.format == WeightFormat::kFp8 && like.rows % kFp8BlockSize == 0 &&
      like.cols % kFp8BlockSize == 0 && out.stride == like.rows) {
    const QuantizeArgs& fp8 = AsFp8(in, /*by_block=*/false);
    GroupedFp8 gemm{fp8.out.data, fp8.scales, offsets,   table,
                    groups,       like.rows,  like.cols, stream_.gpu().properties().multiprocessors,
                    out.data};
    gemm.work = cutlass_work_.Get<std::byte>(stream_, gemm.WorkBytes());
    return stream_.Call(gemm, [gemm](CUstream stream) {
      const char* error = gemm.Run(stream);
      return error == nullptr ? absl::OkStatus() : Internal("CUTLASS: {}", error);
    });
  }
  const Values rows = AsBf16(in);
  const int max_rows = Bucket(in.rows);
  const GemmTiling& tiling = TilingFor(max_rows / groups);
  const int capacity = max_rows / tiling.side + std::min(max_rows, groups);
  auto* tiles = tiles_.Get<RowTile>(stream_, capacity);
  stream_.Launch(kCutTiles, {.shared_bytes = 4 * groups},
                 {offsets, groups, tiling.side, capacity, tiles});
  Launch(like, tiling, capacity, 1, {nullptr, rows, like.cols, like.rows, out, {}, table, tiles});
}

void CudaLinear::RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted) {
  const Bf16TensorView rows = sorted.tokens;
  const int32_t* offsets = sorted.offsets.data();
  Input input{ValuesOf(rows), rows.cols, rows.rows, offsets + experts.size()};
  if (rows.cols % kTileK == 0 && rows.stride % 8 == 0) input.bf16 = input.values;
  Input hidden = SwiGlu(input, experts[0].up.rows, [&](Matrix Mlp::*matrix, Values to) {
    GroupedGemm(input, experts, matrix, offsets, to);
  });
  GroupedGemm(hidden, experts, &Mlp::down, offsets, input.values);
}

void CudaLinear::HeadGemms(Values in, int rows, std::span<const MlaHeadWeights> heads,
                           Matrix MlaHeadWeights::*matrix, Values out) {
  const Matrix& like = heads[0].*matrix;
  const Weights* table = Table(heads, matrix);
  const GemmTiling& tiling = TilingFor(Bucket(rows));
  Launch(like, tiling, CeilDiv(Bucket(rows), tiling.side), static_cast<int>(heads.size()),
         {stream_.CountOf(rows), in, like.cols, like.rows, out, {}, table});
}

}  // namespace tandem::kernels::cuda
