#include "kernels/cuda/host/sampler.h"

#include <algorithm>
#include <cstring>

#include "kernels/noise.h"

namespace tandem::kernels::cuda {

Words CudaSampler::Append(std::span<const std::byte> bytes) {
  const Words words{static_cast<int>(words_.size() / 4), static_cast<int>(bytes.size() / 4)};
  words_.insert(words_.end(), bytes.begin(), bytes.end());
  return words;
}

void CudaSampler::UpdateCounts(std::span<const CountUpdate> updates, int vocab_size) {
  words_.resize(sizeof(RowUpdate) * updates.size());
  for (size_t row = 0; row < updates.size(); ++row) {
    const CountUpdate& update = updates[row];
    const RowUpdate encoded{update.counts, Append(std::as_bytes(update.tokens)),
                            update.prompt_length, update.clear ? 1 : 0};
    std::memcpy(&words_[sizeof(RowUpdate) * row], &encoded, sizeof(encoded));
  }
  const auto* uploaded =
      reinterpret_cast<const RowUpdate*>(updates_memory_.Fill<std::byte>(stream_, words_));
  stream_.LaunchPerRow(kUpdateCounts, static_cast<int>(updates.size()), uploaded, vocab_size);
}

void CudaSampler::Encode(std::span<const SampleRequest> requests) {
  words_.resize(sizeof(RowRequest) * requests.size());
  for (size_t row = 0; row < requests.size(); ++row) {
    const SampleRequest& request = requests[row];
    const SamplingParams& params = request.params;
    if (request.top_logprobs > kMaxTopLogprobs) {
      stream_.SetError(Unimplemented("a GPU gives at most {} best tokens", kMaxTopLogprobs));
    }
    const bool penalizes = params.penalizes();
    const RowRequest encoded{params,
                             GumbelNoise(params.seed, params.choice, request.position).key(),
                             Append(std::as_bytes(request.bias)),
                             Append(std::as_bytes(request.mask)),
                             penalizes ? Append(std::as_bytes(request.history)) : Words{},
                             request.prompt_length,
                             penalizes ? request.counts : nullptr,
                             penalizes ? request.last_token : nullptr,
                             request.top_logprobs,
                             request.forced};
    std::memcpy(&words_[sizeof(RowRequest) * row], &encoded, sizeof(encoded));
  }
}

void CudaSampler::Sample(TensorView logits, std::span<const SampleRequest> requests,
                         std::span<Sampled> results, int32_t* token_ids) {
  Encode(requests);
  const size_t max_rows = Bucket(logits.rows);
  const int vocab_size = logits.cols;
  SampleArgs args{
      nullptr,
      ViewOf(logits),
      reinterpret_cast<const RowRequest*>(requests_memory_.Fill<std::byte>(stream_, words_)),
      {edited_.Get<float>(stream_, max_rows * vocab_size), vocab_size, vocab_size},
      {marks_.Get<int32_t>(stream_, max_rows * vocab_size), vocab_size, vocab_size},
      results_memory_.Get<RowResult>(stream_, max_rows),
      tops_memory_.Get<TokenLogprob>(stream_, max_rows * kMaxTopLogprobs),
      token_ids};
  args.count = stream_.CountOf(logits.rows);
  stream_.Launch(kSample, {.x = static_cast<int>(max_rows), .shared_bytes = kSampleSharedBytes},
                 args);
  const auto wants_top = [](const SampleRequest& request) { return request.top_logprobs > 0; };
  DownloadResults(args, std::ranges::any_of(requests, wants_top), results);
}

// Downloads complete in order, so the second one finds each list of best tokens with its size.
void CudaSampler::DownloadResults(const SampleArgs& args, bool with_top_logprobs,
                                  std::span<Sampled> results) {
  stream_.DownloadTo(args.results, sizeof(RowResult) * results.size(),
                     [results](const std::byte* bytes) {
                       const auto* row = reinterpret_cast<const RowResult*>(bytes);
                       for (Sampled& result : results) {
                         result.token = row->token;
                         result.logprob = row->logprob;
                         result.has_nan = row->has_nan;
                         result.top.resize(row->top_count);
                         ++row;
                       }
                     });
  if (!with_top_logprobs) return;
  const size_t top_bytes = sizeof(TokenLogprob) * kMaxTopLogprobs * results.size();
  stream_.DownloadTo(args.tops, top_bytes, [results](const std::byte* bytes) {
    const auto* row = reinterpret_cast<const TokenLogprob*>(bytes);
    for (Sampled& result : results) {
      std::copy_n(row, result.top.size(), result.top.begin());
      row += kMaxTopLogprobs;
    }
  });
}

}  // namespace tandem::kernels::cuda
