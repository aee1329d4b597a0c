#include "kernels/host/host_device.h"

#include <algorithm>
#include <cmath>

#include "kernels/logit_edits.h"
#include "kernels/sampler.h"
#include "kernels/scratch_limits.h"

namespace tandem::kernels {
namespace {

template <ptrdiff_t kStep>
void RotatePairs(const float* cos_sin, int pairs, float* first, float* second) {
  for (int i = 0; i < pairs; ++i) {
    const float x = first[i * kStep];
    const float y = second[i * kStep];
    first[i * kStep] = x * cos_sin[i] - y * cos_sin[pairs + i];
    second[i * kStep] = y * cos_sin[i] + x * cos_sin[pairs + i];
  }
}

std::span<const std::byte> ScalesOf(const HostMatrix& matrix) {
  return {static_cast<const std::byte*>(matrix.scales), matrix.scale_bytes()};
}

}  // namespace

HostDevice::HostDevice(const std::string& isa, int threads, bool has_packed_formats)
    : info_{.description =
                fmt::format("cpu {}, {} thread{}", isa, threads, threads == 1 ? "" : "s"),
            .arithmetic = "cpu " + isa,
            // Enough that the LM head is bound by arithmetic. More would only take memory.
            .max_sample_rows = kCpuSampleRows,
            .has_packed_formats = has_packed_formats},
      pool_(threads) {}

absl::Status HostDevice::ShareCores(int file) {
  ASSIGN_OR_RETURN(auto table, CpuSharingTable::Open(file, std::max(UsableCores(), pool_.size())));
  pool_.ShareCores(std::move(table));
  return absl::OkStatus();
}

absl::StatusOr<Matrix> HostDevice::MatrixAt(const HostMatrix& source, WeightFormat format,
                                            const std::byte* data) {
  Matrix matrix{format, source.rows, source.cols, data};
  if (InfoOf(format).has_scale_tensor()) {
    ASSIGN_OR_RETURN(const auto scales, CopyToDevice(*this, ScalesOf(source)));
    matrix.scales = scales.data();
  }
  return matrix;
}

std::byte* HostDevice::BeginRepack(const HostMatrix& source, const Matrix& target) {
  if (InfoOf(target.format).has_scale_tensor()) {
    std::ranges::copy(ScalesOf(source), static_cast<std::byte*>(const_cast<void*>(target.scales)));
  }
  return const_cast<std::byte*>(target.data);
}

void HostDevice::ResolveTokenIds(std::span<int32_t> token_ids, const int32_t* sampled) {
  for (int32_t& id : token_ids) {
    if (id < 0) id = sampled[~id];
  }
}

void HostDevice::Gather(TensorView in, const int32_t* indices, TensorView out) {
  pool_.ForEach(out.rows, out.cols,
                [&](int row) { std::copy_n(in[indices[row]], out.cols, out[row]); });
}

void HostDevice::CopyBlocks(const std::byte* from, std::byte* to, std::span<const BlockCopy> blocks,
                            int bytes) {
  for (const BlockCopy& block : blocks) std::copy_n(from + block.from, bytes, to + block.to);
}

void HostDevice::Scale(TensorView tensor, float factor) {
  pool_.ForEach(tensor.rows, tensor.cols / 4, [tensor, factor](int row) {
    for (float& value : std::span(tensor[row], tensor.cols)) value *= factor;
  });
}

void HostDevice::ComputeCosSin(const int32_t* positions, const float* inv_freq, float mscale,
                               TensorView cos_sin_cache) {
  constexpr int64_t kSineCost = 32;
  const int pairs = cos_sin_cache.cols / 2;
  pool_.ForEach(cos_sin_cache.rows, pairs * kSineCost, [&](int row) {
    for (int i = 0; i < pairs; ++i) {
      // In FP32, as the models were trained.
      const float angle = static_cast<float>(positions[row]) * inv_freq[i];
      cos_sin_cache[row][i] = std::cos(angle) * mscale;
      cos_sin_cache[row][pairs + i] = std::sin(angle) * mscale;
    }
  });
}

void HostDevice::ApplyRope(const RopeParams& rope, TensorView tensor) {
  const int pairs = rope.cos_sin_cache.cols / 2;
  pool_.ForEach(tensor.rows, tensor.cols, [&](int row) {
    for (int at = rope.offset; at < tensor.cols; at += rope.head_dim) {
      float* values = tensor[row] + at;
      if (rope.interleaved) {
        RotatePairs<2>(rope.cos_sin_cache[row], pairs, values, values + 1);
      } else {
        RotatePairs<1>(rope.cos_sin_cache[row], pairs, values, values + pairs);
      }
    }
  });
}

void HostDevice::Sample(TensorView logits, std::span<const SampleRequest> requests,
                        std::span<Sampled> results, int32_t* token_ids) {
  pool_.ForEach(logits.rows, logits.cols, [&](int row) {
    SampleRow(std::span(logits[row], logits.cols), requests[row], results[row]);
    if (token_ids != nullptr) token_ids[row] = results[row].token;
  });
}

void HostDevice::UpdateCounts(std::span<const CountUpdate> updates, int vocab_size) {
  for (const CountUpdate& update : updates) AddToCounts(update, vocab_size);
}

}  // namespace tandem::kernels
