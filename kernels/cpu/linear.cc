#include "kernels/cpu/linear.h"

#include <algorithm>

#include "kernels/cpu/packing.h"

namespace tandem::kernels::cpu {

LinearRunner::LinearRunner(const Isa& isa, ThreadPool& pool, GemmRunner& gemm_runner)
    : isa_(isa), pool_(pool), gemm_runner_(gemm_runner), threads_(pool.size()) {
  for (int thread = 0; thread < pool.size(); ++thread) threads_[thread].thread = thread;
}

// Weights that stay in the last-level cache are cheap to read again. A thread can then run the
// whole operation on a few rows, which never leave its own cache.
void LinearRunner::ShareRows(int rows, size_t weight_bytes,
                             absl::FunctionRef<void(Team& team, int first, int count)> body) {
  constexpr size_t kCachedWeightBytes = size_t{8} << 20;
  constexpr int kMinRows = 12;
  constexpr int kMaxRows = 60;
  if (weight_bytes > kCachedWeightBytes || rows < kMaxRows * pool_.size()) {
    return body(all_, 0, rows);
  }
  pool_.For(CeilDiv(rows, kMinRows), kMaxRows / kMinRows, [&](int begin, int end, int thread) {
    const int first = begin * kMinRows;
    body(threads_[thread], first, std::min(end * kMinRows, rows) - first);
  });
}

template <typename Body>
void LinearRunner::ForEach(const Team& team, int count, int64_t cost, Body body) {
  if (team.thread == Team::kAll) return pool_.ForEach(count, cost, body);
  for (int index = 0; index < count; ++index) body(index);
}

void LinearRunner::Run(const Team& team, std::span<const Gemm> gemms) {
  if (team.thread == Team::kAll) return gemm_runner_.Run(gemms);
  for (const Gemm& gemm : gemms) gemm_runner_.RunOn(team.thread, gemm);
}

template <typename T>
PackedInput LinearRunner::PackInput(Team& team, TensorViewOf<T> in, const Matrix& weights) {
  const PackedInput packed(isa_, weights.format, in.rows, in.cols, team.input);
  ForEach(team, in.rows, in.cols, [&](int row) { packed.Set(row, in[row]); });
  return packed;
}

PackedInput LinearRunner::HiddenRows(Team& team, int rows, const Matrix& down) const {
  const WeightFormat format = down.format;
  return {isa_, IsInteger(format) ? WeightFormat::kF32 : format, rows, down.cols, team.hidden};
}

PackedInput LinearRunner::Quantize(Team& team, const PackedInput& hidden, const Matrix& down) {
  const WeightFormat format = down.format;
  if (!IsInteger(format)) return hidden;
  const int rows = hidden.rows();
  const PackedInput rounded(isa_, format, rows, down.cols, team.input);
  ForEach(team, rows * CeilDiv(down.cols, kBlockK), kBlockK, [&](int index) {
    const int first = index / rows * kBlockK;
    rounded.SetBlock(index % rows, first, std::min(kBlockK, down.cols - first),
                     reinterpret_cast<const float*>(hidden.At(index % rows, first)));
  });
  return rounded;
}

size_t LinearRunner::Bytes(const Matrix& weights) const {
  return PanelBytes(weights.format, weights.cols) * PanelCount(weights.rows);
}

void LinearRunner::Linear(TensorView in, std::span<const Projection> projections) {
  size_t bytes = 0;
  for (const Projection& p : projections) bytes += Bytes(p.weights);
  ShareRows(in.rows, bytes, [&](Team& team, int first, int count) {
    std::vector<Gemm>& gemms = team.gemms;
    // Projections that take their input in the same format run together.
    for (const WeightFormat format :
         {WeightFormat::kF32, WeightFormat::kBf16, WeightFormat::kInt16, WeightFormat::kInt8}) {
      gemms.clear();
      for (const Projection& p : projections) {
        if (PackedInput::FormatFor(isa_, p.weights.format) != format) continue;
        const PackedInput rows =
            gemms.empty() ? PackInput(team, in.Slice(first, count), p.weights) : gemms[0].in;
        gemms.push_back({rows, &p.weights, FloatSink{p.out.Slice(first, count), p.bias, p.add}});
      }
      if (!gemms.empty()) Run(team, gemms);
    }
  });
}

void LinearRunner::AddMlp(TensorView in, const Mlp& mlp, TensorView out) {
  ShareRows(in.rows, 3 * Bytes(mlp.up), [&](Team& team, int first, int count) {
    const PackedInput hidden = HiddenRows(team, count, mlp.down);
    const Gemm up{PackInput(team, in.Slice(first, count), mlp.up), &mlp.up, hidden, &mlp.gate};
    Run(team, {&up, 1});
    const Gemm down{Quantize(team, hidden, mlp.down), &mlp.down,
                    FloatSink{.rows = out.Slice(first, count), .add = true}};
    Run(team, {&down, 1});
  });
}

void LinearRunner::RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted) {
  const Bf16TensorView rows = sorted.tokens.First(sorted.offsets[experts.size()]);
  const PackedInput in = PackInput(all_, rows, experts[0].up);
  const PackedInput hidden = HiddenRows(all_, rows.rows, experts[0].down);
  const auto run_all = [&](auto make_gemm) {
    all_.gemms.clear();
    for (size_t e = 0; e < experts.size(); ++e) {
      const int count = sorted.offsets[e + 1] - sorted.offsets[e];
      if (count > 0) all_.gemms.push_back(make_gemm(experts[e], sorted.offsets[e], count));
    }
    gemm_runner_.Run(all_.gemms);
  };
  run_all([&](const Mlp& mlp, int first, int count) {
    return Gemm{in.Slice(first, count), &mlp.up, hidden.Slice(first, count), &mlp.gate};
  });
  const PackedInput rounded = Quantize(all_, hidden, experts[0].down);
  run_all([&](const Mlp& mlp, int first, int count) {
    return Gemm{rounded.Slice(first, count), &mlp.down, rows.Slice(first, count)};
  });
}

}  // namespace tandem::kernels::cpu
