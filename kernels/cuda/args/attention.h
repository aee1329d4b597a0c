// Causal attention with split KV. The grid's x runs over parts, which are lists of work items of
// about equal cost. Its y runs over pairs of a KV head and a tile of query rows, which all do the
// same items. Query rows are ordered by token, and then by the heads that share the KV head.
#pragma once

#include "kernels/cuda/args/kv.h"

namespace tandem::kernels::cuda {

// Some query tokens of one sequence, and one split of their context.
struct WorkItem {
  int first_row;
  int tokens;
  // The first token's position.
  int start;
  // Where the sequence's pages begin in the block table.
  int block_table_start;
  // Positions. `begin` is the first of a page, and `end` is that too or the context's end.
  int begin;
  int end;
  // The index of its partial result if the context is split, and otherwise -1.
  int partial;
};

// Tokens whose context was split.
struct Merge {
  int first_row;
  int tokens;
  int first_partial;
  int partials;
};

struct AttentionArgs {
  // Part i has the items from part_begins[i] to part_begins[i + 1].
  const int32_t* part_begins;
  const WorkItem* items;
  // One for each part; those not needed have no tokens.
  const Merge* merges;

  // If it is null, entry i of the table is taken to be page i.
  const int32_t* block_table;
  HeadPages pages;
  int group;
  int tile_rows;
  int tiles;
  // The softmax scale times log2(e), since the kernels use exp2.
  float scale;

  // [tokens, heads, dim]. A query may be narrower than a padded key.
  Values queries;
  int query_dim;
  Values out;
  // Both are indexed by [partial, grid y, row]: a normalized result, and its log-sum-exp in base 2.
  float* partial_values;
  float* partial_lse;
};

// A warp for each row; the grid's z covers a tile.
inline constexpr int kMergeRows = 4;
inline constexpr Kernel<AttentionArgs> kMergePartials{"MergePartials", 32 * kMergeRows};

// For GQA pages. The number in a name is the largest value_dim that the kernel takes.
inline constexpr int kGqaTileRows = 64;
inline constexpr Kernel<AttentionArgs> kGqaBf16Dim64{"GqaBf16Dim64", 128, 3};
inline constexpr Kernel<AttentionArgs> kGqaBf16Dim128{"GqaBf16Dim128", 128, 2};
inline constexpr Kernel<AttentionArgs> kGqaBf16Dim256{"GqaBf16Dim256", 128};
inline constexpr Kernel<AttentionArgs> kGqaFp8Dim64{"GqaFp8Dim64", 128, 3};
inline constexpr Kernel<AttentionArgs> kGqaFp8Dim128{"GqaFp8Dim128", 128, 2};
inline constexpr Kernel<AttentionArgs> kGqaFp8Dim256{"GqaFp8Dim256", 128};

// Queries follow a page in shared memory, with rows that are this long.
constexpr int GqaQueryBytes(int key_dim) { return 2 * key_dim + 16; }

// For MLA pages, which are read half a page at a time. Queries and results are BF16, and the
// queries are contiguous.
inline constexpr int kMlaTileTokens = 32;
inline constexpr int kMlaTileBytes = kMlaTileTokens * kMlaHeadDim * 2;
inline constexpr int kFp8MlaTileBytes = kMlaTileTokens * sizeof(Fp8MlaRow);

inline constexpr int kSm80MlaRows = 32;
constexpr int Sm80MlaSharedBytes(bool fp8) {
  return 6400 + 2 * kMlaTileBytes + (fp8 ? kFp8MlaTileBytes : kMlaTileBytes);
}
inline constexpr Kernel<AttentionArgs> kSm80MlaBf16{"Sm80MlaBf16"};
inline constexpr Kernel<AttentionArgs> kSm80MlaFp8{"Sm80MlaFp8"};

// The maps have rows of kMlaHeadDim, and boxes of 64 columns with the 128-byte swizzle.
struct Sm90MlaArgs {
  // Boxes of kSm90MlaRows.
  TensorMap queries;
  // For BF16 pages. Boxes of kMlaTileTokens.
  TensorMap latents;
  AttentionArgs attention;
};
inline constexpr int kSm90MlaRows = 64;
inline constexpr int kSm90MlaSharedBytes = 231552;
inline constexpr Kernel<Sm90MlaArgs> kSm90MlaBf16{"Sm90MlaBf16", 384};
inline constexpr Kernel<Sm90MlaArgs> kSm90MlaFp8{"Sm90MlaFp8", 384};

}  // namespace tandem::kernels::cuda
