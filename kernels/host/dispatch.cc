// Packs tokens and expert outputs for an all-to-all, and unpacks them, on the calling thread.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/host/group_sum.h"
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
    const BufferHeader& header = HeaderOf(buffers, peer);
    for (int i = header.first; i < header.end; ++i) visit(buffers.Record(peer, i));
  }
}

int32_t AnyHasMore(const PeerBuffers& buffers) {
  int32_t more = 0;
  for (int peer = 0; peer < buffers.peers; ++peer) more |= HeaderOf(buffers, peer).more;
  return more;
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
      if (format.sum_on_node) {
        FieldOf<int32_t>(record)[format.group_words() + k] = expert / format.experts_per_group;
        FieldOf<float>(record)[format.weight_words() + k] = topk.topk_weights[row][k];
      }
      if (!IsFirst(physical, k, node_of)) continue;
      ++nodes;
      if (node_of(physical[k]) != format.own_node()) ++node_counts[0];
    }
    ++node_counts[nodes];
    EncodeToken(format, in[row], record);
  }
  HeaderOf(packed, 0).total = in.rows;
}

void HostDevice::TakeRound(const DispatchFormat& format, const RoundLimits& limits,
                           bool first_round, const PeerBuffers& packed) {
  BufferHeader& header = HeaderOf(packed, 0);
  header.first = first_round ? 0 : header.end;
  header.end = header.total;
  for (int tried = -1; tried != header.end - header.first;) {
    tried = header.end - header.first;
    std::vector<int> rows(limits.ranks);
    std::vector<int> sums(limits.ranks);
    ForEachRecord(packed, [&](std::byte* record) {
      for (int k = 0; k < format.top_k; ++k) {
        const int physical = PhysicalExpertsOf(record)[k];
        ++rows[format.RankOf(physical)];
        if (format.sum_on_node && format.LeadsGroup(FieldOf<int32_t>(record), k)) {
          ++sums[format.NodeOf(physical)];
        }
      }
    });
    header.end = header.first +
                 std::min(RoundLimits::Shrink(tried, std::ranges::max(rows), limits.rows_per_rank),
                          RoundLimits::Shrink(tried, std::ranges::max(sums), limits.sums_per_node));
  }
  header.more = header.end < header.total ? 1 : 0;
}

void HostDevice::ForwardTokens(const DispatchFormat& format, const PeerBuffers& from,
                               const int32_t* peer_of_rank, const PeerBuffers& send,
                               uint32_t* sent) {
  const auto peer_of = [&](int physical) { return peer_of_rank[format.RankOf(physical)]; };
  const int32_t more = AnyHasMore(from);
  for (int peer = 0; peer < send.peers; ++peer) HeaderOf(send, peer) = {.more = more};
  ForEachRecord(from, [&](std::byte* record) {
    for (int k = 0; k < format.top_k; ++k) {
      const int peer = peer_of(PhysicalExpertsOf(record)[k]);
      if (peer < 0 || !IsFirst(PhysicalExpertsOf(record), k, peer_of)) continue;
      std::copy_n(record, send.record_bytes, AppendRecord(send, peer));
      ++sent[peer];
    }
  });
}

void HostDevice::UnpackTokens(const DispatchFormat& format, const PeerBuffers& recv,
                              const ExpertBatch& sorted, TokenSource* sources, uint32_t* received,
                              int32_t* more) {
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
    const int row = --sorted.offsets[expert];
    sources[row] = format.SourceOf(FieldOf<int32_t>(record), k);
    DecodeToken(format, record, sorted.tokens[row]);
  });
  *received += sorted.offsets.back();
  *more = AnyHasMore(recv);
}

void HostDevice::PackOutputs(const DispatchFormat& format, const ExpertBatch& sorted,
                             const TokenSource* sources, const PeerBuffers& send) {
  Clear(send);
  for (int row = 0; row < sorted.offsets.back(); ++row) {
    std::byte* record = AppendRecord(send, sources[row].peer);
    *FieldOf<int32_t>(record) = sources[row].index;
    std::copy_n(sorted.tokens[row], format.hidden_size,
                FieldOf<uint16_t>(record, DispatchFormat::kOutputAt));
  }
}

void HostDevice::IndexOutputs(const PeerBuffers& recv, int32_t* table) {
  ForEachRecord(recv, [&](std::byte* record) {
    table[*FieldOf<int32_t>(record)] =
        static_cast<int32_t>((record + DispatchFormat::kOutputAt - recv.data) / 16);
  });
}

void HostDevice::SumGroups(const DispatchFormat& format, const PeerBuffers& forwarded,
                           Bf16TensorView outputs, const int32_t* table, const PeerBuffers& send) {
  Clear(send);
  std::vector<WeightedOutput> group;
  ForEachRecord(forwarded, [&](std::byte* token) {
    const int32_t* words = FieldOf<int32_t>(token);
    const int32_t* groups = words + format.group_words();
    for (int k = 0; k < format.top_k; ++k) {
      if (format.NodeOf(PhysicalExpertsOf(token)[k]) != format.own_node()) continue;
      if (!format.LeadsGroup(words, k)) continue;
      group.clear();
      for (int j = k; j < format.top_k; ++j) {
        if (groups[j] != groups[k]) continue;
        group.push_back({FieldOf<float>(token)[format.weight_words() + j],
                         outputs[table[format.SourceOf(words, j).index]]});
      }
      if (group.size() == 1) group[0].weight = 1;
      std::byte* record =
          AppendRecord(send, words[DispatchFormat::kRankWord] / format.ranks_per_node);
      *FieldOf<int32_t>(record) = words[DispatchFormat::kRowWord] * format.top_k + k;
      SumGroup(group, format.hidden_size, [&](int first, auto sums) {
        auto* values = FieldOf<uint16_t>(record, DispatchFormat::kOutputAt) + first;
        for (size_t i = 0; i < sums.size(); ++i) values[i] = FloatToBf16(sums[i]);
      });
    }
  });
}

}  // namespace tandem::kernels
