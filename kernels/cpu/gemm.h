// GEMMs on packed activations and packed weights: how they are tiled over threads, and where their
// results go.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "kernels/cpu/packed_input.h"
#include "kernels/host/thread_pool.h"
#include "kernels/ops/moe.h"

namespace tandem::kernels::cpu {

struct FloatSink {
  TensorView rows;
  const float* bias = nullptr;
  bool add = false;
};

// out = in · weightsᵀ, which is multiplied by silu(in · gateᵀ) if there is a gate. A PackedInput in
// `out` is never in an integer format.
struct Gemm {
  PackedInput in;
  const Matrix* weights = nullptr;
  std::variant<FloatSink, Bf16TensorView, PackedInput> out;
  const Matrix* gate = nullptr;
};

class GemmRunner {
 public:
  GemmRunner(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool), sums_(pool.size()) {}

  // Runs all of them as one loop over the pool's threads.
  void Run(std::span<const Gemm> gemms);

  // Runs one on the calling thread, from within a loop of the pool.
  void RunOn(int thread, const Gemm& gemm);

 private:
  // Some rows of a GEMM. Its panels are the loop's indices from `first_index` on.
  struct RowSlice {
    const Gemm* gemm;
    int first_row;
    int rows;
    int first_index;
  };

  void RunPanels(const RowSlice& slice, int begin, int end, int thread);
  void AddBlock(const PackedInput& in, const Matrix& weights, int panel, int k_index,
                float* sums) const;
  void StorePanel(const RowSlice& slice, int panel, const float* sums) const;

  const Isa& isa_;
  ThreadPool& pool_;
  std::vector<RowSlice> slices_;
  std::vector<Scratch> sums_;
};

}  // namespace tandem::kernels::cpu
