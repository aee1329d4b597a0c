#include "kernels/cpu/mla.h"

#include <algorithm>

#include "kernels/cpu/packing.h"

namespace tandem::kernels::cpu {
namespace {

// In the absorbed form a token takes 4 KB for each head, so at most this many are processed at a
// time.
constexpr int kMaxAbsorbedTokens = 32;
// Two tokens of 128 heads: a token and its draft read their pages once.
constexpr int kAbsorbedRowsPerPass = 256;
constexpr int kExpandedRowsPerPass = 4096;

// Puts 32 tokens, from `token` on, into the split's `pages`.
void WritePanels(const Isa& isa, const HeadLayout& layout, int token, Bf16TensorView keys,
                 Bf16TensorView values, uint16_t* pages) {
  uint16_t* page = pages + layout.elements() * (token / kPageTokens);
  isa.key_panel(keys.data, keys.stride, layout.key_dim, page + layout.Key(token % kPageTokens, 0));
  isa.value_panels(values.data, values.stride, layout.value_dim,
                   page + layout.Value(token % kPageTokens, 0));
}

SplitPages PagesAt(const HeadLayout& layout, const uint16_t* first) {
  SplitPages pages;
  for (int page = 0; page < kSplitPages; ++page) {
    pages[page] = reinterpret_cast<const std::byte*>(first + layout.elements() * page);
  }
  return pages;
}

HeadLayout ExpandedLayout(const MlaHeadWeights& head) {
  return {head.w_uk.rows + kQkRopeDim, head.w_uv.rows};
}

}  // namespace

void MlaRunner::Run(const MlaCall& call) {
  RunExpanded(call);
  for (const SequenceInfo& s : call.batch.sequences) {
    for (int row = PromptRows(s); row < s.query_len;) {
      const auto taken = static_cast<int>(absorbed_rows_.size());
      const int rows = std::min(s.query_len - row, kMaxAbsorbedTokens - taken);
      absorbed_.push_back({taken, rows, s.context_len + row, s.prompt_length, s.block_table_start});
      for (const int end = row + rows; row < end; ++row) {
        absorbed_rows_.push_back(s.query_start + row);
      }
      if (absorbed_rows_.size() == kMaxAbsorbedTokens) RunAbsorbed(call);
    }
  }
  if (!absorbed_.empty()) RunAbsorbed(call);
}

void MlaRunner::ReadLatents(const KvLayer& kv, const int32_t* block_table, int first, int count,
                            uint16_t* rows) const {
  for (int at = first; at < first + count; ++at, rows += kMlaHeadDim) {
    const std::byte* page = kv.Head(block_table[at / kPageTokens], 0);
    if (kv.format.fp8()) {
      isa_.widen_latent(reinterpret_cast<const Fp8MlaRow*>(page)[at % kPageTokens], rows);
    } else {
      std::copy_n(reinterpret_cast<const uint16_t*>(page) + at % kPageTokens * kMlaHeadDim,
                  kMlaHeadDim, rows);
    }
  }
}

void MlaRunner::RunExpanded(const MlaCall& call) {
  const HeadLayout layout = ExpandedLayout(call.heads[0]);
  jobs_.clear();
  for (const SequenceInfo& s : call.batch.sequences) {
    if (PromptRows(s) == 0) continue;
    const TensorView queries = call.queries.Slice(s.query_start, PromptRows(s));
    const TensorView out = call.out.Slice(s.query_start, PromptRows(s));
    for (int head = 0; head < std::ssize(call.heads); ++head) {
      jobs_.push_back({queries.Columns(head * layout.key_dim, layout.key_dim),
                       out.Columns(head * layout.value_dim, layout.value_dim), s.context_len,
                       &call.batch.block_table[s.block_table_start], head});
    }
  }
  if (jobs_.empty()) return;
  attention_.Run({layout, WeightFormat::kBf16, 1, call.scale}, jobs_, kExpandedRowsPerPass,
                 [&](const AttentionJob& job, int split, int tokens, int thread) {
                   return ExpandedPages(call, job, split, tokens, thread);
                 });
}

SplitPages MlaRunner::ExpandedPages(const MlaCall& call, const AttentionJob& job, int split,
                                    int tokens, int thread) {
  Thread& own = threads_[thread];
  const MlaHeadWeights& head = call.heads[job.head];
  const HeadLayout layout = ExpandedLayout(head);
  // A token's key and then its value, and room for reading whole panels.
  const int width = RoundUp(layout.key_dim + layout.value_dim, kPanelWidth) + kPanelWidth;
  const int padded = RoundUp(tokens, kPanelWidth);
  const Bf16TensorView keys{own.expanded.Get<uint16_t>(padded * width), padded, width, width};
  const Bf16TensorView values = keys.Columns(layout.key_dim, layout.value_dim);
  std::fill(keys[tokens], keys[padded], 0);

  const PackedInput latents(isa_, head.w_uk.format, tokens, kKvLoraRank, own.packed);
  auto* const row = own.latents.Get<uint16_t>(kMlaHeadDim);
  for (int token = 0; token < tokens; ++token) {
    ReadLatents(call.kv, job.block_table, split * kSplitTokens + token, 1, row);
    latents.Set(token, row);
    std::copy_n(row + kKvLoraRank, kQkRopeDim, keys[token] + head.w_uk.rows);
    std::fill(values[token] + layout.value_dim, keys[token + 1], 0);
  }
  gemm_runner_.RunOn(thread, {latents, &head.w_uk, keys});
  gemm_runner_.RunOn(thread, {latents, &head.w_uv, values});

  auto* const pages = own.pages.Get<uint16_t>(layout.elements() * kSplitPages);
  for (int token = 0; token < tokens; token += kPanelWidth) {
    WritePanels(isa_, layout, token, keys.Slice(token, kPanelWidth),
                values.Slice(token, kPanelWidth), pages);
  }
  return PagesAt(layout, pages);
}

void MlaRunner::RunAbsorbed(const MlaCall& call) {
  const auto tokens = static_cast<int>(absorbed_rows_.size());
  const auto heads = static_cast<int>(call.heads.size());
  const auto [key_dim, value_dim] = ExpandedLayout(call.heads[0]);
  const int nope_dim = key_dim - kQkRopeDim;
  const WeightFormat format = call.heads[0].w_uk.format;
  const auto rows_in = [&](Scratch& memory, int width) {
    return TensorView{memory.Get<float>(tokens * heads * width), tokens, heads * width,
                      heads * width};
  };
  // For each head: out = weights · (that head's part of `in`), in `stride` columns of its own.
  const auto head_gemms = [&](Matrix MlaHeadWeights::*weights, auto in, TensorView out,
                              int stride) {
    const int size_k = (call.heads[0].*weights).cols;
    const PackedInput packed(isa_, format, heads * tokens, size_k, packed_input_);
    pool_.ForEach(packed.rows(), size_k, [&](int i) { packed.Set(i, in(i % tokens, i / tokens)); });
    gemms_.clear();
    for (int head = 0; head < heads; ++head) {
      gemms_.push_back({packed.Slice(head * tokens, tokens), &(call.heads[head].*weights),
                        FloatSink{out.Columns(head * stride, stride)}});
    }
    gemm_runner_.Run(gemms_);
  };

  const TensorView queries = rows_in(queries_, kMlaHeadDim);
  const auto query = [&, key_dim = key_dim](int token, int head) {
    const float* values = call.queries[absorbed_rows_[token]] + head * key_dim;
    std::copy_n(values + nope_dim, kQkRopeDim, queries[token] + head * kMlaHeadDim + kKvLoraRank);
    return values;
  };
  head_gemms(&MlaHeadWeights::w_uk_t, query, queries, kMlaHeadDim);

  const TensorView sums = rows_in(sums_, kKvLoraRank);
  jobs_.clear();
  for (const SequenceInfo& s : absorbed_) {
    jobs_.push_back({queries.Slice(s.query_start, s.query_len),
                     sums.Slice(s.query_start, s.query_len), s.context_len,
                     &call.batch.block_table[s.block_table_start]});
  }
  attention_.Run({call.kv.format.layout(), WeightFormat::kBf16, heads, call.scale}, jobs_,
                 kAbsorbedRowsPerPass,
                 [&](const AttentionJob& job, int split, int count, int thread) {
                   return AbsorbedPages(call.kv, job, split, count, thread);
                 });

  const TensorView out = rows_in(queries_, value_dim);
  const auto sum = [&](int token, int head) { return sums[token] + head * kKvLoraRank; };
  head_gemms(&MlaHeadWeights::w_uv, sum, out, value_dim);
  for (int token = 0; token < tokens; ++token) {
    std::copy_n(out[token], out.cols, call.out[absorbed_rows_[token]]);
  }
  absorbed_.clear();
  absorbed_rows_.clear();
}

SplitPages MlaRunner::AbsorbedPages(const KvLayer& kv, const AttentionJob& job, int split,
                                    int tokens, int thread) {
  Thread& own = threads_[thread];
  const HeadLayout layout = kv.format.layout();
  const Bf16TensorView rows{own.latents.Get<uint16_t>(kPanelWidth * kMlaHeadDim), kPanelWidth,
                            kMlaHeadDim, kMlaHeadDim};
  auto* const pages = own.pages.Get<uint16_t>(layout.elements() * kSplitPages);
  for (int token = 0; token < tokens; token += kPanelWidth) {
    const int count = std::min(kPanelWidth, tokens - token);
    ReadLatents(kv, job.block_table, split * kSplitTokens + token, count, rows.data);
    std::fill(rows[count], rows[kPanelWidth], 0);
    WritePanels(isa_, layout, token, rows, rows, pages);
  }
  return PagesAt(layout, pages);
}

}  // namespace tandem::kernels::cpu
