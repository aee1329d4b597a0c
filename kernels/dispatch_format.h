// The bytes in which tokens travel to their experts' ranks, and the outputs travel back.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/weight_format.h"

namespace tandem::kernels {

// The send or receive buffers of an all-to-all: one for each peer, of a fixed capacity. A buffer
// begins with its number of records as an int32_t, so the host need not know that number.
struct PeerBuffers {
  static constexpr size_t kHeaderBytes = 16;

  int peers = 0;
  // In records, for each peer.
  int capacity = 0;
  // A multiple of 16.
  int record_bytes = 0;
  std::byte* data = nullptr;

  constexpr size_t BytesFor(int records) const {
    return kHeaderBytes + static_cast<size_t>(records) * record_bytes;
  }
  constexpr size_t bytes() const { return peers * BytesFor(capacity); }
  constexpr std::byte* Header(int peer) const { return data + peer * BytesFor(capacity); }
  constexpr std::byte* Record(int peer, int index) const { return Header(peer) + BytesFor(index); }
};

// These two are for buffers in host memory.
inline int32_t& RecordCount(const PeerBuffers& buffers, int peer) {
  return *reinterpret_cast<int32_t*>(buffers.Header(peer));
}
inline void Clear(const PeerBuffers& buffers) {
  for (int peer = 0; peer < buffers.peers; ++peer) RecordCount(buffers, peer) = 0;
}

// The layout of records, as one rank sees it. A replica of an expert is a physical expert, and
// physical experts are numbered over the whole unit, rank by rank.
struct DispatchFormat {
  int rank = 0;
  int ranks_per_node = 1;
  // Physical ones.
  int experts_per_rank = 0;
  int top_k = 0;
  // A multiple of 8.
  int hidden_size = 0;
  // Whether tokens travel in FP8, with a scale for each 128 values. Otherwise they travel in BF16.
  bool fp8 = false;

  // A token's record begins with these 32-bit words: its rank, its row on that rank, and its top_k
  // physical experts. The scales and the values follow, at these byte offsets.
  static constexpr int kRankWord = 0;
  static constexpr int kRowWord = 1;
  static constexpr int kExpertWords = 2;
  constexpr int scales_at() const { return RoundUp(4 * (kExpertWords + top_k), 16); }
  constexpr int values_at() const {
    return scales_at() + (fp8 ? RoundUp(4 * CeilDiv(hidden_size, kFp8BlockSize), 16) : 0);
  }
  constexpr int token_bytes() const {
    return values_at() + RoundUp(fp8 ? hidden_size : 2 * hidden_size, 16);
  }

  // An output's record begins with TokenSource::topk_index. Its BF16 values are at this offset.
  static constexpr int kOutputAt = 16;
  constexpr int output_bytes() const { return kOutputAt + 2 * hidden_size; }

  constexpr int RankOf(int physical) const { return physical / experts_per_rank; }
  constexpr int NodeOf(int physical) const { return RankOf(physical) / ranks_per_node; }

  // Whether physical[k] is the first of a token's experts with its destination(physical[k]).
  template <typename Destination>
  static constexpr bool IsFirst(const int32_t* physical, int k, Destination destination) {
    for (int earlier = 0; earlier < k; ++earlier) {
      if (destination(physical[earlier]) == destination(physical[k])) return false;
    }
    return true;
  }
};

// Where a row that this rank's experts compute came from, and where its output must go.
struct TokenSource {
  int32_t rank;
  // The index into that rank's topk_ids: the token's row times top_k, plus k.
  int32_t topk_index;
};

// One layer's map from logical to physical experts, in device memory.
struct ExpertMap {
  // [num_experts + 1]: expert e has the replicas physical[offsets[e] : offsets[e + 1]].
  const int32_t* offsets = nullptr;
  const int32_t* physical = nullptr;
  // [num_experts]: counts this rank's tokens for each expert. They take its replicas in turn.
  uint32_t* loads = nullptr;
};

}  // namespace tandem::kernels
