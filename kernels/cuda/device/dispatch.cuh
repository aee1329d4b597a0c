// The order of a buffer's records is not deterministic, but no row's result depends on it.
#pragma once

#include "kernels/cuda/args/dispatch.h"
#include "kernels/cuda/device/common.cuh"

namespace tandem::kernels::cuda {

TANDEM_DEVICE int32_t* WordsAt(std::byte* bytes) { return reinterpret_cast<int32_t*>(bytes); }
TANDEM_DEVICE int32_t* RecordCountOf(const PeerBuffers& buffers, int peer) {
  return WordsAt(buffers.Header(peer));
}

// Adds to a counter once for the whole warp, and gives each lane the value from before.
TANDEM_DEVICE int AddAsWarp(int32_t* counter, int value) {
  return ReduceLanes<32>(Lane() == 0 ? AtomicAdd(counter, value) : 0, Sum());
}

TANDEM_DEVICE void CopyAsWarp(const void* from, int bytes, void* to) {
  for (int at = 16 * Lane(); at < bytes; at += 16 * 32) {
    Store(static_cast<std::byte*>(to) + at,
          Load<FourWords>(static_cast<const std::byte*>(from) + at));
  }
}

// Shares `count` indices out among the warps of `blocks` blocks.
template <typename Visit>
TANDEM_DEVICE void ForEachAsWarp(int count, int blocks, Visit visit) {
  const int warps = Threads() / 32;
  for (int index = BlockX() * warps + Warp(); index < count; index += blocks * warps) visit(index);
}

template <typename Visit>
TANDEM_DEVICE void ForEachRecordAsWarp(const PeerBuffers& buffers, int blocks, Visit visit) {
  ForEachAsWarp(*RecordCountOf(buffers, BlockY()), blocks,
                [&](int index) { visit(buffers.Record(BlockY(), index)); });
}

TANDEM_KERNEL(ClearBuffers) {
  for (int peer = Thread(); peer < p.buffers.peers; peer += Threads())
    *RecordCountOf(p.buffers, peer) = 0;
}

TANDEM_KERNEL(AddClock) {
  if (Thread() == 0) *p.counter += static_cast<uint32_t>(Nanoseconds() / 1000 * p.sign);
}

TANDEM_DEVICE void ChooseReplicas(const PackTokensArgs& p, int32_t* physical) {
  const DispatchFormat& format = p.format;
  for (int k = Lane(); k < format.top_k; k += 32) {
    const int expert = p.topk_ids[BlockX()][k];
    const uint32_t replicas = p.map.offsets[expert + 1] - p.map.offsets[expert];
    const uint32_t turn = AtomicAdd(p.map.loads + expert, 1U) + format.rank;
    physical[k] = p.map.physical[p.map.offsets[expert] + turn % replicas];
  }
  SyncWarp();
  if (Lane() != 0) return;
  int nodes = 0;
  uint32_t others = 0;
  for (int k = 0; k < format.top_k; ++k) {
    if (!DispatchFormat::IsFirst(physical, k, [&](int expert) { return format.NodeOf(expert); }))
      continue;
    ++nodes;
    if (format.NodeOf(physical[k]) != format.rank / format.ranks_per_node) ++others;
  }
  AtomicAdd(p.node_counts, others);
  AtomicAdd(p.node_counts + nodes, 1U);
}

TANDEM_KERNEL(PackTokens) {
  if (BlockX() == 0 && Thread() == 0) *RecordCountOf(p.packed, 0) = *p.count;
  if (BlockX() >= *p.count) return;
  const DispatchFormat& format = p.format;
  std::byte* record = p.packed.Record(0, BlockX());
  if (Thread() == 0) {
    WordsAt(record)[DispatchFormat::kRankWord] = format.rank;
    WordsAt(record)[DispatchFormat::kRowWord] = BlockX();
  }
  if (Warp() == 0) ChooseReplicas(p, WordsAt(record) + DispatchFormat::kExpertWords);

  // A warp takes a block of values, four to a lane.
  std::byte* out = record + format.values_at();
  for (int block = Warp(); block < CeilDiv(format.hidden_size, kFp8BlockSize);
       block += Threads() / 32) {
    const int first = block * kFp8BlockSize + 4 * Lane();
    float values[4];
    float largest = 1e-4F;
    TANDEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      values[i] = first < format.hidden_size ? p.in[BlockX()][first + i] : 0;
      largest = fmaxf(largest, fabsf(values[i]));
    }
    const float scale = ReduceLanes<32>(largest, Max()) / kFp8Max;
    const float factor = 1 / scale;
    if (first >= format.hidden_size) continue;
    if (!format.fp8) {
      Store(out + ptrdiff_t{2} * first,
            TwoWords{{PackBf16(values[0], values[1]), PackBf16(values[2], values[3])}});
      continue;
    }
    const uint32_t low = PackFp8(values[0] * factor, values[1] * factor);
    const uint32_t high = PackFp8(values[2] * factor, values[3] * factor);
    Store(out + first, low | high << 16);
    if (Lane() == 0) Store(record + format.scales_at() + ptrdiff_t{4} * block, scale);
  }
}

TANDEM_KERNEL(ForwardTokens) {
  const auto peer_of = [&](int expert) { return p.peer_of_rank[p.format.RankOf(expert)]; };
  ForEachRecordAsWarp(p.from, p.blocks, [&](std::byte* record) {
    const int32_t* physical = WordsAt(record) + DispatchFormat::kExpertWords;
    for (int k = 0; k < p.format.top_k; ++k) {
      const int peer = peer_of(physical[k]);
      if (peer < 0 || !DispatchFormat::IsFirst(physical, k, peer_of)) continue;
      CopyAsWarp(record, p.out.record_bytes,
                 p.out.Record(peer, AddAsWarp(RecordCountOf(p.out, peer), 1)));
      if (Lane() == 0) AtomicAdd(p.sent + peer, 1U);
    }
  });
}

TANDEM_KERNEL(CountTokens) {
  const DispatchFormat& format = p.format;
  for (int expert = Thread(); expert < format.experts_per_rank; expert += Threads())
    StoreShared(4 * expert, 0);
  SyncBlock();
  ForEachAsWarp(p.in.peers, 1, [&](int peer) {
    const int choices = *RecordCountOf(p.in, peer) * format.top_k;
    for (int i = Lane(); i < choices; i += 32) {
      const int expert = WordsAt(
          p.in.Record(peer, i / format.top_k))[DispatchFormat::kExpertWords + i % format.top_k];
      if (format.RankOf(expert) == format.rank)
        IncrementShared(4 * (expert % format.experts_per_rank));
    }
  });
  SyncBlock();
  if (Thread() != 0) return;
  int end = 0;
  for (int expert = 0; expert < format.experts_per_rank; ++expert) {
    p.offsets[expert] = end += LoadShared<int>(4 * expert);
  }
  p.offsets[format.experts_per_rank] = end;
  *p.received += end;
}

TANDEM_DEVICE void WidenAsWarp(const DispatchFormat& format, const std::byte* record,
                               uint16_t* row) {
  if (!format.fp8) return CopyAsWarp(record + format.values_at(), 2 * format.hidden_size, row);
  for (int first = 4 * Lane(); first < format.hidden_size; first += kFp8BlockSize) {
    const auto scale =
        Load<float>(record + format.scales_at() + ptrdiff_t{4} * (first / kFp8BlockSize));
    const auto codes = Load<uint32_t>(record + format.values_at() + first);
    const auto scaled = [&](bool high) {
      const uint32_t pair = Fp8PairToBf16(codes, high);
      return PackBf16(FromBf16(pair) * scale, FromBf16(pair >> 16) * scale);
    };
    Store(row + first, TwoWords{{scaled(false), scaled(true)}});
  }
}

TANDEM_KERNEL(UnpackTokens) {
  const DispatchFormat& format = p.format;
  ForEachRecordAsWarp(p.in, p.blocks, [&](std::byte* record) {
    const int32_t* words = WordsAt(record);
    for (int k = 0; k < format.top_k; ++k) {
      const int expert = words[DispatchFormat::kExpertWords + k];
      if (format.RankOf(expert) != format.rank) continue;
      const int row = AddAsWarp(p.offsets + expert % format.experts_per_rank, -1) - 1;
      if (Lane() == 0) {
        p.sources[row] = {words[DispatchFormat::kRankWord],
                          words[DispatchFormat::kRowWord] * format.top_k + k};
      }
      WidenAsWarp(format, record, p.rows[row]);
    }
  });
}

TANDEM_KERNEL(PackOutputs) {
  ForEachAsWarp(*p.count, p.blocks, [&](int row) {
    const TokenSource source = p.sources[row];
    std::byte* record = p.out.Record(source.rank, AddAsWarp(RecordCountOf(p.out, source.rank), 1));
    if (Lane() == 0) *WordsAt(record) = source.topk_index;
    CopyAsWarp(p.rows[row], 2 * p.rows.cols, record + DispatchFormat::kOutputAt);
  });
}

TANDEM_KERNEL(UnpackOutputs) {
  ForEachRecordAsWarp(p.in, p.blocks, [&](std::byte* record) {
    const int topk_index = *WordsAt(record);
    if (Lane() == 0)
      p.output_rows[topk_index / p.output_rows.cols][topk_index % p.output_rows.cols] = topk_index;
    CopyAsWarp(record + DispatchFormat::kOutputAt, 2 * p.outputs.cols, p.outputs[topk_index]);
  });
}

}  // namespace tandem::kernels::cuda
