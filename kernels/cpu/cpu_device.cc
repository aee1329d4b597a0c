#include "kernels/cpu/cpu_device.h"

#include "kernels/cpu/attention.h"
#include "kernels/cpu/linear.h"
#include "kernels/cpu/mla.h"
#include "kernels/cpu/packing.h"
#include "kernels/host/host_device.h"
#include "kernels/host/shared_arena.h"

namespace tandem::kernels::cpu {
namespace {

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(const Isa& isa, int threads)
      : HostDevice(isa.name, threads, /*has_packed_formats=*/true), isa_(isa) {}

  WeightFormat PackedFormat(WeightFormat stored, Quantization quantization) const override {
    return ChoosePackedFormat(isa_, stored, quantization);
  }

  absl::StatusOr<Matrix> Pack(const HostMatrix& source, Quantization quantization,
                              SharedArena* shared) override {
    const WeightFormat format = PackedFormat(source.format, quantization);
    const size_t panel_bytes = PanelBytes(format, source.cols);
    const size_t bytes = panel_bytes * PanelCount(source.rows);
    const auto fill = [&](std::byte* packed) {
      pool().ForEach(PanelCount(source.rows), static_cast<int64_t>(panel_bytes),
                     [&](int panel) { PackPanel(isa_, source, format, panel, packed); });
    };
    ASSIGN_OR_RETURN(const auto packed,
                     shared != nullptr ? shared->Next(bytes, fill) : memory().Allocate(bytes));
    if (shared == nullptr) fill(packed.data());
    return MatrixAt(source, format, packed.data());
  }

  absl::Status Repack(const HostMatrix& matrix, const Matrix& target) override {
    std::byte* packed = BeginRepack(matrix, target);
    for (int panel = 0; panel < PanelCount(matrix.rows); ++panel) {
      PackPanel(isa_, matrix, target.format, panel, packed);
    }
    return absl::OkStatus();
  }

  size_t DataBytes(const Matrix& matrix) const override {
    return PanelBytes(matrix.format, matrix.cols) * PanelCount(matrix.rows);
  }

  void Embed(const Matrix& table, const int32_t* token_ids, TensorView out) override {
    TANDEM_CHECK(table.format != WeightFormat::kInt16);
    pool().ForEach(out.rows, int64_t{4} * out.cols,
                   [&](int row) { UnpackRow(isa_, table, token_ids[row], out[row]); });
  }

  void RmsNorm(TensorView in, const float* weight, float epsilon, TensorView out) override {
    pool().ForEach(in.rows, in.cols / 4,
                   [&](int row) { isa_.rms_norm(in[row], weight, epsilon, in.cols, out[row]); });
  }

  void Linear(TensorView in, std::span<const Projection> projections) override {
    linear_.Linear(in, projections);
  }

  void AddMlp(TensorView in, const Mlp& mlp, TensorView out) override {
    linear_.AddMlp(in, mlp, out);
  }

  void RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted) override {
    linear_.RunExperts(experts, sorted);
  }

  void PagedAttention(const AttentionMetadata& batch, TensorView queries, const KvLayer& kv,
                      float scale, TensorView out) override {
    constexpr int kRowsPerPass = 2 * SplitAttention::kMaxRows;
    const int width = queries.cols / kv.format.heads;
    jobs_.clear();
    for (const SequenceInfo& s : batch.sequences) {
      for (int head = 0; head < kv.format.heads; ++head) {
        jobs_.push_back({queries.Slice(s.query_start, s.query_len).Columns(head * width, width),
                         out.Slice(s.query_start, s.query_len).Columns(head * width, width),
                         s.context_len, &batch.block_table[s.block_table_start], head});
      }
    }
    attention_.Run(
        {kv.format.layout(), ValueFormat(kv.format.dtype), width / kv.format.head_dim, scale},
        jobs_, kRowsPerPass, [&](const AttentionJob& job, int split, int tokens, int) {
          SplitPages pages{};
          for (int page = 0; page < PagesFor(tokens); ++page) {
            pages[page] = kv.Head(job.block_table[split * kSplitPages + page], job.head);
          }
          return pages;
        });
  }

  void MlaAttention(const AttentionMetadata& batch, TensorView queries,
                    std::span<const MlaHeadWeights> heads, const KvLayer& kv, float scale,
                    TensorView out) override {
    mla_.Run({batch, queries, heads, kv, scale, out});
  }

 private:
  const Isa& isa_;
  GemmRunner gemm_runner_{isa_, pool()};
  LinearRunner linear_{isa_, pool(), gemm_runner_};
  Attention attention_{isa_, pool()};
  MlaRunner mla_{isa_, pool(), gemm_runner_, attention_};
  std::vector<AttentionJob> jobs_;
};

}  // namespace

std::unique_ptr<Device> MakeDevice(const Isa& isa, int threads) {
  return std::make_unique<CpuDevice>(isa, threads);
}

}  // namespace tandem::kernels::cpu
