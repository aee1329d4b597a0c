// Packs tokens and expert outputs for an all-to-all, and unpacks them, on the calling thread.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/host/host_device.h"
#include "kernels/numbers.h"

namespace tandem::kernels {
namespace {

template <typename T>
T* FieldOf(std::byte* record, int offset = 0) {
  return reinterpret_cast<T*>(record + offset);
}

int32_t* PhysicalExpertsOf(std::byte* record) {
  return FieldOf<int32_t>(record) + DispatchFormat::kExpertWords;
}

std::byte* AppendRecord(const PeerBuffers& buffers, int peer) {
  return buffers.Record(peer, RecordCount(buffers, peer)++);
}

template <typename Visit>
void ForEachRecord(const PeerBuffers& buffers, Visit visit) {
  for (int peer = 0; peer < buffers.peers; ++peer) {
    for (int i = 0; i < RecordCount(buffers, peer); ++i) visit(buffers.Record(peer, i));
  }
}

void EncodeToken(DispatchFormat format, const float* values, std::byte* record) {
  if (!format.fp8) {
    auto* rounded = FieldOf<uint16_t>(record, format.values_at());
    std::transform(values, values + format.hidden_size, rounded, FloatToBf16);
    return;
  }
  auto* codes = FieldOf<uint8_t>(record, format.values_at());
  for (int first = 0; first < format.hidden_size; first += kFp8BlockSize) {
    const int end = std::min(first + kFp8BlockSize, format.hidden_size);
    float amax = 1e-4F;
    for (int i = first; i < end; ++i) amax = std::max(amax, std::abs(values[i]));
    const float scale = amax / kFp8Max;
    FieldOf<float>(record, format.scales_at())[first / kFp8BlockSize] = scale;
    for (int i = first; i < end; ++i) codes[i] = FloatToFp8(values[i] * (1 / scale));
  }
}

void DecodeToken(DispatchFormat format, std::byte* record, uint16_t* row) {
  if (!format.fp8) {
    std::copy_n(FieldOf<uint16_t>(record, format.values_at()), format.hidden_size, row);
    return;
  }
  const auto* codes = FieldOf<uint8_t>(record, format.values_at());
  const auto* scales = FieldOf<float>(record, format.scales_at());
  for (int i = 0; i < format.hidden_size; ++i) {
    row[i] = FloatToBf16(Fp8ToFloat(codes[i]) * scales[i / kFp8BlockSize]);
  }
}

}  // namespace

void HostDevice::PackTokens(const DispatchFormat& format, TensorView in, const TopK& topk,
                            const ExpertMap& map, const PeerBuffers& packed,
                            uint32_t* node_counts) {
  const auto node_of = [&](int physical) { return format.NodeOf(physical); };
  Clear(packed);
  for (int row = 0; row < in.rows; ++row) {
    std::byte* record = AppendRecord(packed, 0);
    FieldOf<int32_t>(record)[DispatchFormat::kRankWord] = format.rank;
    FieldOf<int32_t>(record)[DispatchFormat::kRowWord] = row;
    int32_t* physical = PhysicalExpertsOf(record);
    int nodes = 0;
    for (int k = 0; k < format.top_k; ++k) {
      const int expert = topk.topk_ids[row][k];
      const uint32_t replicas = map.offsets[expert + 1] - map.offsets[expert];
      const uint32_t replica = (map.loads[expert]++ + format.rank) % replicas;
      physical[k] = map.physical[map.offsets[expert] + replica];
      if (!DispatchFormat::IsFirst(physical, k, node_of)) continue;
      ++nodes;
      if (node_of(physical[k]) != format.rank / format.ranks_per_node) ++node_counts[0];
    }
    ++node_counts[nodes];
    EncodeToken(format, in[row], record);
  }
}

void HostDevice::ForwardTokens(const DispatchFormat& format, const PeerBuffers& from,
                               const int32_t* peer_of_rank, const PeerBuffers& send,
                               uint32_t* sent) {
  const auto peer_of = [&](int physical) { return peer_of_rank[format.RankOf(physical)]; };
  Clear(send);
  ForEachRecord(from, [&](std::byte* record) {
    for (int k = 0; k < format.top_k; ++k) {
      const int peer = peer_of(PhysicalExpertsOf(record)[k]);
      if (peer < 0 || !DispatchFormat::IsFirst(PhysicalExpertsOf(record), k, peer_of)) continue;
      std::copy_n(record, send.record_bytes, AppendRecord(send, peer));
      ++sent[peer];
    }
  });
}

void HostDevice::UnpackTokens(const DispatchFormat& format, const PeerBuffers& recv,
                              const ExpertBatch& sorted, TokenSource* sources, uint32_t* received) {
  // Calls visit(record, k, local expert) for each choice of an expert on this rank.
  const auto for_each_local_choice = [&](auto visit) {
    ForEachRecord(recv, [&](std::byte* record) {
      for (int k = 0; k < format.top_k; ++k) {
        const int physical = PhysicalExpertsOf(record)[k];
        if (format.RankOf(physical) != format.rank) continue;
        visit(record, k, physical % format.experts_per_rank);
      }
    });
  };
  std::ranges::fill(sorted.offsets, 0);
  for_each_local_choice([&](std::byte*, int, int expert) { ++sorted.offsets[expert]; });
  // Each offset starts at the end of its expert's rows, and counts down to their beginning.
  std::inclusive_scan(sorted.offsets.begin(), sorted.offsets.end(), sorted.offsets.begin());
  for_each_local_choice([&](std::byte* record, int k, int expert) {
    const int32_t* words = FieldOf<int32_t>(record);
    const int row = --sorted.offsets[expert];
    sources[row] = {words[DispatchFormat::kRankWord],
                    words[DispatchFormat::kRowWord] * format.top_k + k};
    DecodeToken(format, record, sorted.tokens[row]);
  });
  *received += sorted.offsets.back();
}

void HostDevice::PackOutputs(const DispatchFormat& format, const ExpertBatch& sorted,
                             const TokenSource* sources, const PeerBuffers& send) {
  Clear(send);
  for (int row = 0; row < sorted.offsets.back(); ++row) {
    std::byte* record = AppendRecord(send, sources[row].rank);
    *FieldOf<int32_t>(record) = sources[row].topk_index;
    std::copy_n(sorted.tokens[row], format.hidden_size,
                FieldOf<uint16_t>(record, DispatchFormat::kOutputAt));
  }
}

void HostDevice::UnpackOutputs(const DispatchFormat& format, const PeerBuffers& recv,
                               const TopK& topk, Bf16TensorView outputs) {
  ForEachRecord(recv, [&](std::byte* record) {
    const int index = *FieldOf<int32_t>(record);
    topk.output_rows[index / format.top_k][index % format.top_k] = index;
    std::copy_n(FieldOf<uint16_t>(record, DispatchFormat::kOutputAt), format.hidden_size,
                outputs[index]);
  });
}

}  // namespace tandem::kernels
