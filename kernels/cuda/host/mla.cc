#include "kernels/cuda/host/mla.h"

#include <algorithm>

namespace tandem::kernels::cuda {
namespace {

// A token with its drafts is never longer.
constexpr int kMaxDecodeTokens = 16;

}  // namespace

void MlaRunner::Run(const MlaCall& call) {
  prefills_.clear();
  decodes_.clear();
  for (const SequenceInfo& s : call.batch.host_sequences) {
    const int rows = PromptRows(s);
    if (rows > 0)
      prefills_.push_back(
          {s.query_start, rows, s.context_len, s.prompt_length, s.block_table_start});
    if (rows == s.query_len) continue;
    decodes_.push_back({s.query_start + rows, s.query_len - rows, s.context_len + rows,
                        s.prompt_length, s.block_table_start});
  }
  const auto is_long = [](const SequenceInfo& s) { return s.query_len > kMaxDecodeTokens; };
  if (!prefills_.empty() || std::ranges::any_of(decodes_, is_long)) {
    RunAbsorbedInWindows(call);
  } else if (!decodes_.empty()) {
    RunAbsorbed(call, decodes_);
  }
  if (!prefills_.empty()) RunExpanded(call, prefills_);
}

void MlaRunner::RunAbsorbedInWindows(const MlaCall& call) {
  for (int first = 0; first < call.queries.rows; first += kGpuAbsorbedRows) {
    const int rows = std::min(kGpuAbsorbedRows, call.queries.rows - first);
    std::vector<SequenceInfo> within;
    for (const SequenceInfo& s : decodes_) {
      const int begin = std::max(s.query_start, first);
      const int end = std::min(s.query_start + s.query_len, first + rows);
      if (begin >= end) continue;
      within.push_back({begin - first, end - begin, s.context_len + begin - s.query_start,
                        s.prompt_length, s.block_table_start});
    }
    if (within.empty()) continue;
    RunAbsorbed({call.batch, call.queries.Slice(first, rows), call.heads, call.kv, call.scale,
                 call.out.Slice(first, rows)},
                within);
  }
}

Values MlaRunner::HeadScratch(Scratch& memory, int rows, int heads, int width) {
  return {memory.Get<uint16_t>(stream_, static_cast<size_t>(rows) * heads * width), true,
          heads * width, width};
}

void MlaRunner::RunAbsorbed(const MlaCall& call, std::span<const SequenceInfo> sequences) {
  const int rows = call.queries.rows;
  const int max_rows = Bucket(rows);
  const auto heads = static_cast<int>(call.heads.size());
  const int nope_dim = call.heads[0].w_uk.rows;
  const Values plain = HeadScratch(plain_queries_, max_rows, heads, PaddedK(nope_dim));
  const Values queries = HeadScratch(queries_, max_rows, heads, kMlaHeadDim);
  const Values sums = HeadScratch(sums_, max_rows, heads, kKvLoraRank);

  const int step = nope_dim + kQkRopeDim;
  stream_.Launch(
      kConvert, {max_rows},
      {stream_.CountOf(rows), ValuesOf(call.queries, step), plain, heads, nope_dim, plain.step});
  linear_.HeadGemms(plain, rows, call.heads, &MlaHeadWeights::w_uk_t, queries);
  Values rope = queries;
  rope.data = static_cast<uint16_t*>(queries.data) + kKvLoraRank;
  stream_.Launch(kConvert, {max_rows},
                 {stream_.CountOf(rows), ValuesOf(call.queries.Columns(nope_dim, kQkRopeDim), step),
                  rope, heads, kQkRopeDim, kQkRopeDim});

  absorbed_.RunMla({sequences, call.batch.block_table.data(), PagesOf(call.kv),
                    call.kv.format.fp8(), heads, call.scale, queries, kMlaHeadDim, sums},
                   max_rows * heads, sm90_);
  linear_.HeadGemms(sums, rows, call.heads, &MlaHeadWeights::w_uv,
                    ValuesOf(call.out, call.heads[0].w_uv.rows));
}

void MlaRunner::RunExpanded(const MlaCall& call, std::span<SequenceInfo> sequences) {
  // The expanded pages follow the batch's block table, from the first of these sequences to the
  // last.
  int first_page = sequences[0].block_table_start;
  int end_page = 0;
  for (const SequenceInfo& s : sequences) {
    first_page = std::min(first_page, s.block_table_start);
    end_page = std::max(end_page, s.block_table_start + PagesFor(s.context_len + s.query_len));
  }
  for (SequenceInfo& s : sequences) s.block_table_start -= first_page;
  const int pages = end_page - first_page;
  const int tokens = pages * kPageTokens;
  Values latents = HeadScratch(latents_, tokens, 1, kMlaHeadDim);
  latents.step = 0;
  auto* const latent_rows = static_cast<uint16_t*>(latents.data);
  stream_.Launch(kReadLatents, {pages},
                 {call.batch.block_table.data() + first_page, call.kv.pages, call.kv.format.fp8(),
                  latent_rows});

  const int nope_dim = call.heads[0].w_uk.rows;
  const int query_dim = nope_dim + kQkRopeDim;
  const HeadLayout layout{RoundUp(query_dim, 16), call.heads[0].w_uv.rows};
  const int head_bytes = static_cast<int>(sizeof(uint16_t) * layout.elements());
  const size_t bytes_per_head = static_cast<size_t>(pages) * head_bytes;
  const size_t at_once = std::bit_floor(std::max<size_t>(1, kGpuExpandedBytes / bytes_per_head));
  for (size_t first = 0; first < call.heads.size(); first += at_once) {
    const auto heads = call.heads.subspan(first, std::min(at_once, call.heads.size() - first));
    const auto count = static_cast<int>(heads.size());
    const Values keys = HeadScratch(keys_, tokens, count, nope_dim);
    const Values values = HeadScratch(values_, tokens, count, layout.value_dim);
    const HeadPages expanded{pages_.Get<std::byte>(stream_, bytes_per_head * count), count,
                             head_bytes, layout};
    linear_.HeadGemms(latents, tokens, heads, &MlaHeadWeights::w_uk, keys);
    linear_.HeadGemms(latents, tokens, heads, &MlaHeadWeights::w_uv, values);
    stream_.Launch(kPackHeads, {pages, count}, {latent_rows, keys, values, nope_dim, expanded});
    const auto of_heads = [&](TensorView rows, int width) {
      return ValuesOf(rows.Columns(static_cast<int>(first) * width, count * width), width);
    };
    expanded_.RunGqa({sequences, nullptr, expanded, /*fp8=*/false, 1, call.scale,
                      of_heads(call.queries, query_dim), query_dim,
                      of_heads(call.out, layout.value_dim)});
  }
}

}  // namespace tandem::kernels::cuda
