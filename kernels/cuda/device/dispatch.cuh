// The order of a buffer's records is not deterministic, but no row's result depends on it.
#pragma once

#include "kernels/cuda/args/dispatch.h"
#include "kernels/cuda/device/common.cuh"

namespace tandem::kernels::cuda {

TANDEM_DEVICE int32_t* WordsAt(std::byte* bytes) { return reinterpret_cast<int32_t*>(bytes); }
TANDEM_DEVICE BufferHeader& HeaderAt(const PeerBuffers& buffers, int peer) {
  return *reinterpret_cast<BufferHeader*>(buffers.Header(peer));
}
TANDEM_DEVICE int32_t* RecordCountOf(const PeerBuffers& buffers, int peer) {
  return &HeaderAt(buffers, peer).end;
}

// The whole warp must call it.
TANDEM_DEVICE int32_t AnyHasMoreAsWarp(const PeerBuffers& buffers) {
  int more = 0;
  for (int peer = Lane(); peer < buffers.peers; peer += 32) more |= HeaderAt(buffers, peer).more;
  return Min(1, ReduceLanes<32>(more, Sum()));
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
  const BufferHeader header = HeaderAt(buffers, BlockY());
  ForEachAsWarp(header.end - header.first, blocks,
                [&](int index) { visit(buffers.Record(BlockY(), header.first + index)); });
}

TANDEM_KERNEL(ClearBuffers) {
  const int32_t more = AnyHasMoreAsWarp(p.from);
  for (int peer = Thread(); peer < p.buffers.peers; peer += Threads())
    HeaderAt(p.buffers, peer) = {0, 0, 0, more};
}

TANDEM_KERNEL(AddClock) {
  if (Thread() == 0) *p.counter += static_cast<uint32_t>(Nanoseconds() / 1000 * p.sign);
}

TANDEM_DEVICE void ChooseReplicas(const PackTokensArgs& p, int32_t* words) {
  const DispatchFormat& format = p.format;
  int32_t* physical = words + DispatchFormat::kExpertWords;
  for (int k = Lane(); k < format.top_k; k += 32) {
    const int expert = p.topk_ids[BlockX()][k];
    const uint32_t replicas = p.map.offsets[expert + 1] - p.map.offsets[expert];
    const uint32_t turn = AtomicAdd(p.map.loads + expert, 1U) + format.rank;
    physical[k] = p.map.physical[p.map.offsets[expert] + turn % replicas];
    if (!format.sum_on_node) continue;
    words[format.group_words() + k] = expert / format.experts_per_group;
    words[format.weight_words() + k] = BitCast<int32_t>(p.topk_weights[BlockX()][k]);
  }
  SyncWarp();
  if (Lane() != 0) return;
  int nodes = 0;
  uint32_t others = 0;
  for (int k = 0; k < format.top_k; ++k) {
    if (!IsFirst(physical, k, [&](int expert) { return format.NodeOf(expert); })) continue;
    ++nodes;
    if (format.NodeOf(physical[k]) != format.own_node()) ++others;
  }
  AtomicAdd(p.node_counts, others);
  AtomicAdd(p.node_counts + nodes, 1U);
}

TANDEM_KERNEL(PackTokens) {
  if (BlockX() == 0 && Thread() == 0) HeaderAt(p.packed, 0) = {*p.count, 0, *p.count, 0};
  if (BlockX() >= *p.count) return;
  const DispatchFormat& format = p.format;
  std::byte* record = p.packed.Record(0, BlockX());
  if (Thread() == 0) {
    WordsAt(record)[DispatchFormat::kRankWord] = format.rank;
    WordsAt(record)[DispatchFormat::kRowWord] = BlockX();
  }
  if (Warp() == 0) ChooseReplicas(p, WordsAt(record));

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

// Returns `tokens` if that many from `first` on are within the limits, and otherwise fewer.
TANDEM_DEVICE int TokensToTry(const TakeRoundArgs& p, int first, int tokens) {
  const DispatchFormat& format = p.format;
  const int ranks = p.limits.ranks;
  for (int i = Thread(); i < 2 * ranks; i += Threads()) StoreShared(4 * i, 0);
  SyncBlock();
  for (int i = Thread(); i < tokens * format.top_k; i += Threads()) {
    const int32_t* words = WordsAt(p.packed.Record(0, first + i / format.top_k));
    const int k = i % format.top_k;
    const int physical = words[DispatchFormat::kExpertWords + k];
    IncrementShared(4 * format.RankOf(physical));
    if (format.sum_on_node && format.LeadsGroup(words, k))
      IncrementShared(4 * (ranks + format.NodeOf(physical)));
  }
  SyncBlock();
  int next = tokens;
  for (int i = Lane(); i < 2 * ranks; i += 32) {
    const int limit = i < ranks ? p.limits.rows_per_rank : p.limits.sums_per_node;
    next = Min(next, RoundLimits::Shrink(tokens, LoadShared<int>(4 * i), limit));
  }
  next = ReduceLanes<32>(next, [](int a, int b) { return a < b ? a : b; });
  SyncBlock();
  return next;
}

TANDEM_KERNEL(TakeRound) {
  const BufferHeader last = HeaderAt(p.packed, 0);
  const int first = p.first_round ? 0 : last.end;
  int tokens = last.total - first;
  for (int tried = -1; tried != tokens;) {
    tried = tokens;
    tokens = TokensToTry(p, first, tried);
  }
  if (Thread() != 0) return;
  HeaderAt(p.packed, 0) = {first + tokens, first, last.total, first + tokens < last.total ? 1 : 0};
}

TANDEM_KERNEL(ForwardTokens) {
  const auto peer_of = [&](int expert) { return p.peer_of_rank[p.format.RankOf(expert)]; };
  ForEachRecordAsWarp(p.from, p.blocks, [&](std::byte* record) {
    const int32_t* physical = WordsAt(record) + DispatchFormat::kExpertWords;
    for (int k = 0; k < p.format.top_k; ++k) {
      const int peer = peer_of(physical[k]);
      if (peer < 0 || !IsFirst(physical, k, peer_of)) continue;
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
  const int32_t more = AnyHasMoreAsWarp(p.in);
  SyncBlock();
  if (Thread() != 0) return;
  *p.more = more;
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
      if (Lane() == 0) p.sources[row] = format.SourceOf(words, k);
      WidenAsWarp(format, record, p.rows[row]);
    }
  });
}

TANDEM_KERNEL(PackOutputs) {
  ForEachAsWarp(*p.count, p.blocks, [&](int row) {
    const TokenSource source = p.sources[row];
    std::byte* record = p.out.Record(source.peer, AddAsWarp(RecordCountOf(p.out, source.peer), 1));
    if (Lane() == 0) *WordsAt(record) = source.index;
    CopyAsWarp(p.rows[row], 2 * p.rows.cols, record + DispatchFormat::kOutputAt);
  });
}

TANDEM_KERNEL(IndexOutputs) {
  const int records = *RecordCountOf(p.in, BlockY());
  for (int i = BlockX() * Threads() + Thread(); i < records; i += p.blocks * Threads()) {
    std::byte* record = p.in.Record(BlockY(), i);
    p.table[*WordsAt(record)] =
        static_cast<int32_t>((record + DispatchFormat::kOutputAt - p.in.data) / 16);
  }
}

// Sums the group that choice k leads. A lane takes eight values at a time.
TANDEM_DEVICE void SumGroupAsWarp(const SumGroupsArgs& p, const int32_t* words, int k,
                                  std::byte* out) {
  const DispatchFormat& format = p.format;
  const int32_t* groups = words + format.group_words();
  bool is_alone = true;
  for (int j = k + 1; j < format.top_k; ++j) is_alone &= groups[j] != groups[k];
  for (int first = 8 * Lane(); first < format.hidden_size; first += 8 * 32) {
    float sums[8] = {};
    for (int j = k; j < format.top_k; ++j) {
      if (groups[j] != groups[k]) continue;
      const float weight = is_alone ? 1 : BitCast<float>(words[format.weight_words() + j]);
      const auto pairs =
          Load<FourWords>(p.outputs[p.table[format.SourceOf(words, j).index]] + first);
      TANDEM_UNROLL
      for (int i = 0; i < 8; ++i) sums[i] += weight * FromBf16(pairs.word[i / 2] >> 16 * (i % 2));
    }
    Store(out + ptrdiff_t{2} * first,
          FourWords{{PackBf16(sums[0], sums[1]), PackBf16(sums[2], sums[3]),
                     PackBf16(sums[4], sums[5]), PackBf16(sums[6], sums[7])}});
  }
}

TANDEM_KERNEL(SumGroups) {
  const DispatchFormat& format = p.format;
  ForEachRecordAsWarp(p.forwarded, p.blocks, [&](std::byte* token) {
    const int32_t* words = WordsAt(token);
    for (int k = 0; k < format.top_k; ++k) {
      if (format.NodeOf(words[DispatchFormat::kExpertWords + k]) != format.own_node()) continue;
      if (!format.LeadsGroup(words, k)) continue;
      std::byte* record = p.out.Record(BlockY(), AddAsWarp(RecordCountOf(p.out, BlockY()), 1));
      if (Lane() == 0) *WordsAt(record) = words[DispatchFormat::kRowWord] * format.top_k + k;
      SumGroupAsWarp(p, words, k, record + DispatchFormat::kOutputAt);
    }
  });
}

}  // namespace tandem::kernels::cuda
