// The method and the noise are those of kernels/sampler.cc. Thread t touches the tokens that are t
// modulo the block's size, except where it follows a list.
#pragma once

#include "kernels/cuda/args/elementwise.h"
#include "kernels/cuda/args/sampling.h"
#include "kernels/cuda/device/common.cuh"
#include "kernels/noise.h"
#include "kernels/sampler.h"

namespace tandem::kernels::cuda {

inline constexpr float kNoFloor = std::numeric_limits<float>::lowest();

// A row of logits, in which NaN counts as impossible.
class Logits {
 public:
  TANDEM_DEVICE Logits(const float* values, int size) : values_(values), size_(size) {
    best_ = BestAfter({-kMinusInfinity, -1});
  }

  TANDEM_DEVICE float operator[](int token) const {
    return fminf(fmaxf(values_[token], kMinusInfinity), -kNoFloor);
  }
  TANDEM_DEVICE Ranked<float> best() const { return best_; }

  // The token that follows `last` in descending order.
  TANDEM_DEVICE Ranked<float> BestAfter(Ranked<float> last) const {
    Ranked<float> best{kMinusInfinity, size_};
    for (int token = Thread(); token < size_; token += Threads()) {
      const float logit = (*this)[token];
      if (logit < last.score || (logit == last.score && token > last.index)) {
        best = Max()(best, {logit, token});
      }
    }
    return ReduceBlock(best, Max());
  }

  // The weight of the tokens from `floor` up, where the best one has 1.
  TANDEM_DEVICE float Mass(float floor, float scale) const {
    float mass = 0;
    for (int token = Thread(); token < size_; token += Threads()) {
      const float logit = (*this)[token];
      if (logit >= floor) mass += expf((logit - best_.score) * scale);
    }
    return ReduceBlock(mass, Sum());
  }

  // Finds it a byte at a time, from counts of each byte's values.
  TANDEM_DEVICE float KthLargest(int k) const {
    constexpr int kCounts = kReductionSharedBytes;
    const auto flip = [](uint32_t bits, bool negative) {
      return bits ^ (negative ? ~0U : 1U << 31);
    };
    uint32_t found = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      if (Thread() < 256) StoreShared(kCounts + 4 * Thread(), 0);
      SyncBlock();
      for (int token = Thread(); token < size_; token += Threads()) {
        const auto bits = BitCast<uint32_t>((*this)[token]);
        const uint32_t key = flip(bits, bits >> 31 != 0);
        if ((key ^ found) >> shift < 256) IncrementShared(kCounts + 4 * (key >> shift & 255));
      }
      SyncBlock();
      uint32_t byte = 255;
      for (; k > LoadShared<int>(kCounts + 4 * byte); --byte)
        k -= LoadShared<int>(kCounts + 4 * byte);
      found |= byte << shift;
      SyncBlock();
    }
    return fmaxf(BitCast<float>(flip(found, found >> 31 == 0)), kNoFloor);
  }

  TANDEM_DEVICE int Draw(float floor, float scale, uint64_t key) const {
    const auto exponential = [](uint64_t bits) {
      return -log(1 - (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52);
    };
    Ranked<double> winner{kMinusInfinity, size_};
    for (int token = Thread(); token < size_; token += Threads()) {
      const float logit = (*this)[token];
      if (logit < floor) continue;
      constexpr int kBlock = GumbelNoise::kBlock;
      const uint64_t block_bits = RandomBits(key, (uint64_t{1} << 32) + token / kBlock);
      const uint64_t own_bits = RandomBits(key, token);
      const bool leads = static_cast<int>(block_bits % kBlock) == token % kBlock;
      const double scaled = (double{logit} - best_.score) * scale;
      // The bound from GumbelNoise lets most tokens skip the logarithms.
      const int bound = leads ? LeadingZeros(block_bits) + 7 : LeadingZeros(own_bits) + 1;
      if (scaled + bound * std::numbers::ln2 < winner.score) continue;
      const double noise =
          -log(exponential(block_bits) / kBlock + (leads ? 0 : exponential(own_bits)));
      winner = Max()(winner, {scaled + noise, token});
    }
    return ReduceBlock(winner, Max()).index;
  }

 private:
  const float* values_;
  int size_;
  Ranked<float> best_;
};

TANDEM_DEVICE void AddToCounts(int32_t* counts, int vocab_size, const int32_t* tokens, int count,
                               int prompt_length) {
  for (int i = Thread(); i < count; i += Threads()) {
    const int token = tokens[i];
    if (token < 0 || token >= vocab_size) continue;
    AtomicOr(counts + token, kTokenSeen);
    if (i >= prompt_length) AtomicAdd(counts + token, kTokenGenerated);
  }
}

TANDEM_KERNEL(UpdateCounts) {
  if (BlockX() >= *p.count) return;
  const RowUpdate& update = p.updates[BlockX()];
  if (update.clear != 0) {
    for (int token = Thread(); token < p.vocab_size; token += Threads()) update.counts[token] = 0;
    SyncBlock();
  }
  const int32_t* tokens = reinterpret_cast<const int32_t*>(p.updates) + update.tokens.first;
  AddToCounts(update.counts, p.vocab_size, tokens, update.tokens.count, update.prompt_length);
}

// Returns the row with the request's bias, penalties and mask.
TANDEM_DEVICE const float* EditLogits(const SampleArgs& p, const RowRequest& request) {
  const float* logits = p.logits[BlockX()];
  if (request.bias.count + request.mask.count + request.history.count == 0 &&
      request.counts == nullptr && request.last_token == nullptr) {
    return logits;
  }
  const int size = p.logits.cols;
  const auto* words = reinterpret_cast<const int32_t*>(p.requests);
  float* edited = p.edited[BlockX()];
  // The counts of all tokens before the sampled one.
  int32_t* marks = p.marks[BlockX()];
  for (int token = Thread(); token < size; token += Threads()) {
    edited[token] = logits[token];
    marks[token] = request.counts != nullptr ? request.counts[token] : 0;
  }
  SyncBlock();
  for (int i = 2 * Thread(); i < request.bias.count; i += 2 * Threads()) {
    const int32_t* pair = words + request.bias.first + i;
    if (pair[0] >= 0 && pair[0] < size) AtomicAdd(edited + pair[0], BitCast<float>(pair[1]));
  }
  AddToCounts(marks, size, words + request.history.first, request.history.count,
              request.prompt_length);
  if (request.last_token != nullptr) AddToCounts(marks, size, request.last_token, 1, 0);
  SyncBlock();
  const SamplingParams& params = request.params;
  for (int token = Thread(); token < size; token += Threads()) {
    float& logit = edited[token];
    if (marks[token] > 0) {
      logit = logit < 0 ? logit * params.repetition_penalty : logit / params.repetition_penalty;
    }
    if (const int generated = marks[token] / kTokenGenerated; generated > 0) {
      logit -= params.presence_penalty + params.frequency_penalty * static_cast<float>(generated);
    }
    if (request.mask.count > 0 &&
        (token / 32 >= request.mask.count ||
         (words[request.mask.first + token / 32] >> token % 32 & 1) == 0)) {
      logit = kMinusInfinity;
    }
  }
  return edited;
}

TANDEM_DEVICE int FirstAllowed(const SampleArgs& p, Words mask) {
  const int32_t* words = reinterpret_cast<const int32_t*>(p.requests) + mask.first;
  for (int token = 0; token < Min(32 * mask.count, p.logits.cols); ++token) {
    if ((words[token / 32] >> token % 32 & 1) != 0) return token;
  }
  return 0;
}

TANDEM_DEVICE int ChooseToken(const SampleArgs& p, const RowRequest& request) {
  const SamplingParams& params = request.params;
  const Logits row(EditLogits(p, request), p.logits.cols);
  const float largest = row.best().score;
  if (largest == kMinusInfinity) return FirstAllowed(p, request.mask);
  if (!(params.temperature > 0)) return row.best().index;
  const float scale = fminf(fmaxf(1 / params.temperature, 1e-30F), 1e30F);
  const bool cuts = params.top_k > 0 && params.top_k < p.logits.cols;
  const float top_k_floor = cuts ? row.KthLargest(params.top_k) : kNoFloor;
  const float min_p_floor = params.min_p > 0 ? largest + logf(params.min_p) / scale : kNoFloor;
  int token = row.Draw(fmaxf(top_k_floor, fminf(min_p_floor, largest)), scale, request.noise_key);
  if (!(params.top_p < 1)) return token;
  const float allowed = row.Mass(top_k_floor, scale) * params.top_p;
  while (row[token] < largest) {
    const float above = nextafterf(row[token], largest);
    if (row.Mass(above, scale) < allowed) break;
    token = row.Draw(above, scale, request.noise_key);
  }
  return token;
}

TANDEM_KERNEL(Sample) {
  if (BlockX() >= *p.count) return;
  const RowRequest& request = p.requests[BlockX()];
  RowResult result{request.forced >= 0 ? request.forced : ChooseToken(p, request), 0, 0, false};
  if (request.top_logprobs >= 0) {
    const Logits row(p.logits[BlockX()], p.logits.cols);
    const float log_mass = logf(row.Mass(kNoFloor, 1));
    const auto logprob = [&](float logit) {
      return fmaxf(logit - row.best().score - log_mass, kLowestLogprob);
    };
    result.logprob = logprob(result.token < p.logits.cols ? row[result.token] : kMinusInfinity);
    for (Ranked<float> next = row.best();
         result.top_count < request.top_logprobs && next.score > kMinusInfinity;
         next = row.BestAfter(next)) {
      const int at = BlockX() * kMaxTopLogprobs + result.top_count++;
      if (Thread() == 0) p.tops[at] = {next.index, logprob(next.score)};
    }
  }
  result.has_nan = (BitCast<uint32_t>(p.logits[BlockX()][0]) & 0x7FFFFFFFU) > 0x7F800000U;
  if (Thread() != 0) return;
  p.results[BlockX()] = result;
  if (p.token_ids != nullptr) p.token_ids[BlockX()] = result.token;
}

}  // namespace tandem::kernels::cuda
