// Linear layers, MLPs and experts: packs their inputs, and runs their GEMMs.
#pragma once

#include <absl/functional/function_ref.h>

#include "kernels/cpu/gemm.h"

namespace tandem::kernels::cpu {

// kernels/ops/ says what each operation does.
class LinearRunner {
 public:
  LinearRunner(const Isa& isa, ThreadPool& pool, GemmRunner& gemm_runner);

  void Linear(TensorView in, std::span<const Projection> projections);
  void AddMlp(TensorView in, const Mlp& mlp, TensorView out);
  void RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted);

 private:
  // One thread or all threads, with their scratch memory.
  struct Team {
    static constexpr int kAll = -1;
    int thread = kAll;
    std::vector<Gemm> gemms;
    Scratch input;
    Scratch hidden;
  };

  // Either calls `body` once with all rows and all threads, or gives each thread its own rows.
  void ShareRows(int rows, size_t weight_bytes,
                 absl::FunctionRef<void(Team& team, int first, int count)> body);
  template <typename Body>
  void ForEach(const Team& team, int count, int64_t cost, Body body);
  void Run(const Team& team, std::span<const Gemm> gemms);

  template <typename T>
  PackedInput PackInput(Team& team, TensorViewOf<T> in, const Matrix& weights);
  // Returns room for the input of `down`. An integer format needs a whole block to choose its
  // scale, so the values are kept as floats until Quantize.
  PackedInput HiddenRows(Team& team, int rows, const Matrix& down) const;
  PackedInput Quantize(Team& team, const PackedInput& hidden, const Matrix& down);
  size_t Bytes(const Matrix& weights) const;

  const Isa& isa_;
  ThreadPool& pool_;
  GemmRunner& gemm_runner_;
  Team all_;
  std::vector<Team> threads_;
};

}  // namespace tandem::kernels::cpu
