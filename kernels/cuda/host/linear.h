// Chooses a kernel or a library for each GEMM, and converts the input to the format that it takes.
#pragma once

#include <optional>

#include "kernels/cuda/args/elementwise.h"
#include "kernels/cuda/args/gemm.h"
#include "kernels/cuda/host/cuda_stream.h"
#include "kernels/cuda/libraries/cublas.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/moe.h"

namespace tandem::kernels::cuda {

// The padded length of a row of weights or of activations.
constexpr int PaddedK(int size_k) { return RoundUp(size_k, kTileK); }

class CudaLinear final : public LinearOps {
 public:
  // `cublas` may be null.
  CudaLinear(CudaStream& stream, Memory& memory, std::unique_ptr<Cublas> cublas, bool cutlass)
      : stream_(stream), memory_(memory), cublas_(std::move(cublas)), cutlass_(cutlass) {}

  // These four are in packing.cc.
  absl::StatusOr<Matrix> Pack(const HostMatrix& source, Quantization quantization,
                              SharedArena* shared) override;
  WeightFormat PackedFormat(WeightFormat stored, Quantization quantization) const override;
  absl::Status Repack(const HostMatrix& source, const Matrix& target) override;
  size_t DataBytes(const Matrix& matrix) const override;

  void Linear(TensorView in, std::span<const Projection> projections) override;
  void AddMlp(TensorView in, const Mlp& mlp, TensorView out) override;

  // As MoeOps::RunExperts.
  void RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted);

  // A batched GEMM: multiplies head h of each row with that matrix of head h. `in` is as GemmArgs
  // needs it.
  void HeadGemms(Values in, int rows, std::span<const MlaHeadWeights> heads,
                 Matrix MlaHeadWeights::*matrix, Values out);

 private:
  // A GEMM's input, and the conversions of it that have been made so far.
  struct Input {
    Values values;
    int cols = 0;
    int rows = 0;
    // If not null, the number of rows, which `rows` then only bounds.
    Count count = nullptr;
    std::optional<Values> bf16;
    std::optional<QuantizeArgs> fp8;
  };

  Count CountOf(const Input& in) {
    return in.count != nullptr ? in.count : stream_.CountOf(in.rows);
  }
  Values Bf16Scratch(Scratch& memory, int rows, int width);
  Values AsBf16(Input& in);
  // cuBLASLt takes a block's scales for all rows together, and CUTLASS a row's.
  const QuantizeArgs& AsFp8(Input& in, bool by_block);
  // Returns silu(gate(in)) ⊙ up(in). run_gemm(matrix, out) computes each of the two projections.
  template <typename RunGemm>
  Input SwiGlu(const Input& in, int width, RunGemm run_gemm);

  // `padded_out` says that `out` has room for a whole bucket of rows.
  void DenseGemm(Input& in, const Matrix& matrix, Values out, const float* bias, bool add,
                 bool padded_out);
  bool TryCublas(Input& in, const Matrix& matrix, Values out, const float* bias, bool add,
                 bool padded_out);
  void GroupedGemm(Input& in, std::span<const Mlp> experts, Matrix Mlp::*matrix,
                   const int32_t* offsets, Values out);
  void Launch(const Matrix& like, const GemmTiling& tiling, int row_tiles, int heads,
              const GemmArgs& args);

  // Returns an array in device memory with that matrix of each group.
  template <typename Group>
  const Weights* Table(std::span<const Group> groups, Matrix Group::*matrix);

  CudaStream& stream_;
  Memory& memory_;
  const std::unique_ptr<Cublas> cublas_;
  const bool cutlass_;
  // By the matrices' addresses.
  absl::flat_hash_map<std::vector<const std::byte*>, Owned<std::byte>> tables_;
  std::vector<const std::byte*> table_key_;
  Scratch bf16_, fp8_, fp8_scales_, gate_, up_, hidden_, wide_, tiles_, cutlass_work_;
};

}  // namespace tandem::kernels::cuda
