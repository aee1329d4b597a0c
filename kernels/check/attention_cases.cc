#include <algorithm>
#include <cmath>

#include "kernels/check/cases.h"
#include "kernels/check/inputs.h"

namespace tandem::kernels::check {
namespace {

int TotalRows(const Shape& shape) { return shape.tokens + shape.tokens / 3; }
int TotalPages(const Shape& shape) { return 2 * PagesFor(shape.tokens); }

// Walks the two sequences' rows in chunks, and calls body(batch, first row, rows) for each. Their
// pages are interleaved and descend.
template <typename Body>
absl::Status InBatches(Device& device, const Shape& shape, Body body) {
  const int pages_each = PagesFor(shape.tokens);
  std::vector<int32_t> pages(TotalPages(shape));
  for (int i = 0; i < std::ssize(pages); ++i) {
    pages[i] = 2 * (pages_each - 1 - i % pages_each) + i / pages_each;
  }
  for (int first = 0; first < TotalRows(shape); first += shape.chunk) {
    const int count = std::min(shape.chunk, TotalRows(shape) - first);
    std::vector<SequenceInfo> sequences;
    std::vector<int32_t> slots;
    for (int row = 0; row < count; ++row) {
      const int at = (first + row) % shape.tokens;
      const int first_page = (first + row) / shape.tokens * pages_each;
      if (row == 0 || at == 0) sequences.push_back({row, 0, at, shape.prompt_length, first_page});
      ++sequences.back().query_len;
      slots.push_back(pages[first_page + at / kPageTokens] * kPageTokens + at % kPageTokens);
    }
    AttentionMetadata batch{.host_sequences = sequences};
    ASSIGN_OR_RETURN(batch.sequences, CopyToDevice<SequenceInfo>(device, sequences));
    ASSIGN_OR_RETURN(batch.block_table, CopyToDevice<int32_t>(device, pages));
    ASSIGN_OR_RETURN(batch.slot_mapping, CopyToDevice<int32_t>(device, slots));
    body(batch, first, count);
  }
  return absl::OkStatus();
}

}  // namespace

Output RunAttention(Device& device, const Shape& shape) {
  Inputs inputs(device, shape.seed, shape.quantization);
  const int rows = TotalRows(shape);
  const KvFormat format = KvFormat::Gqa(shape.kv_dtype, shape.kv_heads, shape.head_dim);
  ASSIGN_OR_RETURN(const KvLayer kv, inputs.PoisonedKv(format, TotalPages(shape)));
  ASSIGN_OR_RETURN(const TensorView queries,
                   inputs.RandomTensor(rows, shape.heads * shape.head_dim));
  ASSIGN_OR_RETURN(const TensorView keys,
                   inputs.RandomTensor(rows, shape.kv_heads * shape.head_dim));
  ASSIGN_OR_RETURN(const TensorView values, inputs.RandomTensor(rows, keys.cols));
  ASSIGN_OR_RETURN(const TensorView out, inputs.RandomTensor(rows, queries.cols));
  const float scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  RETURN_IF_ERROR(
      InBatches(device, shape, [&](const AttentionMetadata& batch, int first, int count) {
        device.attention().StoreKv(batch, keys.Slice(first, count), values.Slice(first, count), kv);
        device.attention().PagedAttention(batch, queries.Slice(first, count), kv, scale,
                                          out.Slice(first, count));
      }));
  return ToHost(device, out);
}

Output RunMla(Device& device, const Shape& shape) {
  Inputs inputs(device, shape.seed, shape.quantization);
  const int rows = TotalRows(shape);
  const int key_dim = shape.head_dim + kQkRopeDim;
  std::vector<MlaHeadWeights> heads(shape.heads);
  for (MlaHeadWeights& head : heads) {
    ASSIGN_OR_RETURN(head, inputs.RandomMlaHead(shape.format, shape.head_dim));
  }
  ASSIGN_OR_RETURN(const KvLayer kv,
                   inputs.PoisonedKv(KvFormat::Mla(shape.kv_dtype), TotalPages(shape)));
  ASSIGN_OR_RETURN(const TensorView queries, inputs.RandomTensor(rows, shape.heads * key_dim));
  ASSIGN_OR_RETURN(const TensorView latents, inputs.RandomTensor(rows, kMlaHeadDim));
  ASSIGN_OR_RETURN(const TensorView out, inputs.RandomTensor(rows, shape.heads * shape.head_dim));
  const float scale = 1 / std::sqrt(static_cast<float>(key_dim));
  RETURN_IF_ERROR(
      InBatches(device, shape, [&](const AttentionMetadata& batch, int first, int count) {
        device.attention().StoreMlaKv(batch, latents.Slice(first, count), kv);
        device.attention().MlaAttention(batch, queries.Slice(first, count), heads, kv, scale,
                                        out.Slice(first, count));
      }));
  return ToHost(device, out);
}

}  // namespace tandem::kernels::check
