// The bytes in which tokens travel to their experts' ranks, and the outputs travel back.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/weight_format.h"

namespace tandem::kernels {

// What a buffer of records begins with. The device keeps it, so the host need not know the counts.
struct BufferHeader {
  // The records from `first` up to `end` are those of the current round. Only the buffer of a
  // rank's own tokens has others: there are `total` in it. Elsewhere `first` is 0.
  int32_t end;
  int32_t first;
  int32_t total;
  // 1 if a rank that this buffer's records have come from has tokens left for another round.
  int32_t more;
};

// The send or receive buffers of an all-to-all: one for each peer, of a fixed capacity.
struct PeerBuffers {
  static constexpr size_t kHeaderBytes = sizeof(BufferHeader);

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

// These three are for buffers in host memory.
inline BufferHeader& HeaderOf(const PeerBuffers& buffers, int peer) {
  return *reinterpret_cast<BufferHeader*>(buffers.Header(peer));
}
inline int32_t& RecordCount(const PeerBuffers& buffers, int peer) {
  return HeaderOf(buffers, peer).end;
}
inline void Clear(const PeerBuffers& buffers) {
  for (int peer = 0; peer < buffers.peers; ++peer) HeaderOf(buffers, peer) = {};
}

// Whether ids[k] is the first of a token's experts with its key(ids[k]).
template <typename Key>
constexpr bool IsFirst(const int32_t* ids, int k, Key key) {
  for (int earlier = 0; earlier < k; ++earlier) {
    if (key(ids[earlier]) == key(ids[k])) return false;
  }
  return true;
}

// Where the output of a row that this rank's experts compute must go.
struct TokenSource {
  // The buffer of the combine that takes it.
  int32_t peer;
  // Its entry in the table of outputs that this peer keeps.
  int32_t index;
};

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

  // Whether an output goes back to the rank that forwarded its token within the node. That rank
  // sums the outputs by expert group, and sends only the sums across the network. Otherwise each
  // output goes straight to its token's rank.
  bool sum_on_node = false;
  // The most tokens in a micro-batch of one rank.
  int max_tokens = 0;
  // RoutingConfig::experts_per_sum_group.
  int experts_per_group = 1;

  // A token's record begins with these 32-bit words: its rank, its row on that rank, and its top_k
  // physical experts. With `sum_on_node`, the group and the weight of each expert follow.
  static constexpr int kRankWord = 0;
  static constexpr int kRowWord = 1;
  static constexpr int kExpertWords = 2;
  constexpr int group_words() const { return kExpertWords + top_k; }
  constexpr int weight_words() const { return kExpertWords + 2 * top_k; }
  // The scales and the values are at these byte offsets.
  constexpr int scales_at() const {
    return RoundUp(4 * (kExpertWords + (sum_on_node ? 3 : 1) * top_k), 16);
  }
  constexpr int values_at() const {
    return scales_at() + (fp8 ? RoundUp(4 * CeilDiv(hidden_size, kFp8BlockSize), 16) : 0);
  }
  constexpr int token_bytes() const {
    return values_at() + RoundUp(fp8 ? hidden_size : 2 * hidden_size, 16);
  }

  // The record of an output or of a group's sum begins with its entry in the receiver's table of
  // outputs. Its BF16 values are at this offset.
  static constexpr int kOutputAt = 16;
  constexpr int output_bytes() const { return kOutputAt + 2 * hidden_size; }

  constexpr int RankOf(int physical) const { return physical / experts_per_rank; }
  constexpr int NodeOf(int physical) const { return RankOf(physical) / ranks_per_node; }
  constexpr int own_node() const { return rank / ranks_per_node; }

  // For choice k of the token whose record begins with `words`. The table of outputs is
  // [max_tokens, top_k], or [nodes, max_tokens, top_k] on a rank that sums.
  constexpr TokenSource SourceOf(const int32_t* words, int k) const {
    const int from = words[kRankWord];
    if (!sum_on_node) return {from, words[kRowWord] * top_k + k};
    return {from % ranks_per_node,
            (from / ranks_per_node * max_tokens + words[kRowWord]) * top_k + k};
  }

  // Whether choice k of that token is the first in its expert group.
  constexpr bool LeadsGroup(const int32_t* words, int k) const {
    return IsFirst(words + group_words(), k, [](int group) { return group; });
  }
};

// The most that one rank may send in a round. The buffers have room for that from every rank.
struct RoundLimits {
  int ranks = 0;
  // Rows for the experts of any one rank.
  int rows_per_rank = 0;
  // With DispatchFormat::sum_on_node: group sums that any one node will send back.
  int sums_per_node = 0;

  // A shorter run of tokens to try, after a run of `tokens` gave `count` where `limit` is the most.
  // It shrinks by at least an eighth, so a few tries are enough.
  static constexpr int Shrink(int tokens, int count, int limit) {
    if (count <= limit) return tokens;
    const auto in_proportion = static_cast<int>(int64_t{tokens} * limit / count);
    const int at_most = tokens - CeilDiv(tokens, 8);
    return in_proportion < 1 ? 1 : in_proportion < at_most ? in_proportion : at_most;
  }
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
