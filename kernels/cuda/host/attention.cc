#include "kernels/cuda/host/attention.h"

#include <algorithm>
#include <limits>
#include <numbers>

namespace tandem::kernels::cuda {
namespace {

const Kernel<AttentionArgs>& GqaKernel(bool fp8, int value_dim) {
  if (value_dim <= 64) return fp8 ? kGqaFp8Dim64 : kGqaBf16Dim64;
  if (value_dim <= 128) return fp8 ? kGqaFp8Dim128 : kGqaBf16Dim128;
  return fp8 ? kGqaFp8Dim256 : kGqaBf16Dim256;
}

}  // namespace

AttentionArgs Attention::Plan(const AttentionCall& call, int tile_rows, int tokens, int resident,
                              Grid& grid) {
  const int tiles = CeilDiv(tokens * call.group, tile_rows);
  grid.y = call.pages.heads * tiles;
  // Where an SM holds several thread blocks, a few too many cost less than a few too few.
  const int blocks = resident * stream_.gpu().properties().multiprocessors;
  grid.x = resident > 1 ? CeilDiv(blocks, grid.y) : std::max(1, blocks / grid.y);

  std::vector<int32_t> key = {tokens, grid.x};
  for (const SequenceInfo& s : call.sequences) {
    key.insert(key.end(), {s.query_start, s.query_len, s.context_len, s.block_table_start});
  }
  if (key != planned_) {
    planned_ = std::move(key);
    const AttentionPlan plan = PlanAttention(call.sequences, tokens, grid.x);
    plan_.part_begins = part_begins_.Fill<int32_t>(stream_, plan.part_begins);
    plan_.items = items_.Fill<WorkItem>(stream_, plan.items);
    plan_.merges = merges_.Fill<cuda::Merge>(stream_, plan.merges);
  }
  const size_t partial_rows = size_t{2} * grid.x * grid.y * tile_rows;
  return {plan_.part_begins,
          plan_.items,
          plan_.merges,
          call.block_table,
          call.pages,
          call.group,
          tile_rows,
          tiles,
          call.scale * std::numbers::log2e_v<float>,
          call.queries,
          call.query_dim,
          call.out,
          partial_values_.Get<float>(stream_, partial_rows * call.pages.layout.value_dim),
          partial_lse_.Get<float>(stream_, partial_rows)};
}

void Attention::Merge(const AttentionArgs& args, Grid grid) {
  // No split context begins in the last part.
  stream_.Launch(kMergePartials, {grid.x - 1, grid.y, args.tile_rows / kMergeRows}, args);
}

void Attention::RunGqa(const AttentionCall& call) {
  const HeadLayout& layout = call.pages.layout;
  const Kernel<AttentionArgs>& kernel = GqaKernel(call.fp8, layout.value_dim);
  Grid grid{.shared_bytes = call.pages.head_bytes + kGqaTileRows * GqaQueryBytes(layout.key_dim)};
  const AttentionArgs args =
      Plan(call, kGqaTileRows, std::max(1, kGqaTileRows / call.group), kernel.resident, grid);
  stream_.Launch(kernel, grid, args);
  Merge(args, grid);
}

void Attention::RunMla(const AttentionCall& call, int query_rows, bool sm90) {
  // A token and its drafts are one work item. Their tiles then run side by side, and find each
  // other's pages in the L2 cache.
  constexpr int kMaxTokens = 4;
  const int tile_rows = sm90 ? kSm90MlaRows : kSm80MlaRows;
  int longest = 1;
  for (const SequenceInfo& s : call.sequences) longest = std::max(longest, s.query_len);
  const int tokens = std::max(std::min(longest, kMaxTokens), tile_rows / call.group);
  Grid grid{.shared_bytes = sm90 ? kSm90MlaSharedBytes : Sm80MlaSharedBytes(call.fp8)};
  const AttentionArgs args = Plan(call, tile_rows, tokens, 1, grid);
  if (sm90) {
    const Gpu& gpu = stream_.gpu();
    Sm90MlaArgs mapped{.attention = args};
    mapped.queries =
        stream_.ValueOf(gpu.MapRows(call.queries.data, query_rows, kMlaHeadDim, tile_rows));
    if (!call.fp8) {
      // Boxes lie within pages that exist, so the map needs no true end.
      mapped.latents = stream_.ValueOf(gpu.MapRows(
          call.pages.data, std::numeric_limits<int32_t>::max(), kMlaHeadDim, kMlaTileTokens));
    }
    stream_.Launch(call.fp8 ? kSm90MlaFp8 : kSm90MlaBf16, grid, mapped);
  } else {
    stream_.Launch(call.fp8 ? kSm80MlaFp8 : kSm80MlaBf16, grid, args);
  }
  Merge(args, grid);
}

}  // namespace tandem::kernels::cuda
