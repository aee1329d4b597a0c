#include "kernels/logit_row.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "kernels/tensor.h"

namespace tandem::kernels {
namespace {

// Every x86-64 CPU has vectors of four floats, so all of them round alike.
using FourFloats = float __attribute__((vector_size(16)));
using FourWords = uint32_t __attribute__((vector_size(16)));

constexpr float kNever = -std::numeric_limits<float>::infinity();

// A million tokens that each weigh 2^-44 of the best one do not show in a float.
constexpr float kNegligibleLog2 = -44;

FourFloats LoadFour(const float* values) {
  FourFloats four;
  std::memcpy(&four, values, sizeof(four));
  return four;
}

// Gives `b` where `a` is NaN.
template <typename T>
T Larger(T a, T b) {
  return a > b ? a : b;
}

float LargestOfBlock(const float* block) {
  FourFloats even = FourFloats{} + kNever;
  FourFloats odd = even;
#pragma GCC unroll 8
  for (int i = 0; i < GumbelNoise::kBlock; i += 8) {
    even = Larger(LoadFour(block + i), even);
    odd = Larger(LoadFour(block + i + 4), odd);
  }
  even = Larger(even, odd);
  return Larger(Larger(even[0], even[1]), Larger(even[2], even[3]));
}

// 2^x for x in [-100, 0], and anything at all elsewhere.
FourFloats PowerOfTwo(FourFloats x) {
  // Adding this leaves the nearest whole number in the lowest bits.
  constexpr float kRound = 0x1.8p23F;
  const FourFloats whole = x + kRound;
  const FourFloats r = x - (whole - kRound);
  // Taylor's series: the coefficients are ln(2)^n / n!.
  const FourFloats square = r * r;
  const FourFloats high = 0.00961812911F + r * 0.00133335581F + square * 0.000154035304F;
  const FourFloats middle = 0.240226507F + r * 0.0555041087F + square * high;
  const FourFloats fraction = 1.0F + r * 0.693147181F + square * middle;
  return std::bit_cast<FourFloats>(std::bit_cast<FourWords>(fraction) +
                                   (std::bit_cast<FourWords>(whole) << 23));
}

// Reorders `values`.
float SelectLargest(std::vector<float>& values, int k) {
  if (k > std::ssize(values)) return LogitRow::kNoFloor;
  std::nth_element(values.begin(), values.begin() + (k - 1), values.end(), std::greater());
  return std::max(values[k - 1], LogitRow::kNoFloor);
}

}  // namespace

const float* LogitRow::Block(int block) const {
  const size_t first = static_cast<size_t>(block) * kBlock;
  return first + kBlock <= logits_.size() ? &logits_[first] : tail_.data();
}

template <typename Visit>
void LogitRow::ForEachFrom(float floor, Visit visit) const {
  for (int block = 0; block < blocks(); ++block) {
    if (block_max_[block] < floor) continue;
    const float* logits = Block(block);
    for (int i = 0; i < kBlock; ++i) {
      if (logits[i] >= floor) visit(block * kBlock + i, logits[i]);
    }
  }
}

void LogitRow::Scan(std::span<float> logits) {
  logits_ = logits;
  tail_.fill(kNever);
  std::ranges::copy(logits.last(logits.size() % kBlock), tail_.begin());
  block_max_.resize(CeilDiv(static_cast<int>(logits.size()), kBlock));
  for (int block = 0; block < blocks(); ++block) block_max_[block] = LargestOfBlock(Block(block));
  best_block_ = static_cast<int>(std::ranges::max_element(block_max_) - block_max_.begin());
  max_ = logits.empty() ? kNever : block_max_[best_block_];
  if (max_ == -kNever) {
    std::ranges::replace(logits, -kNever, std::numeric_limits<float>::max());
    Scan(logits);
  }
}

Token LogitRow::Greedy() const {
  const float* logits = Block(best_block_);
  return best_block_ * kBlock + static_cast<int>(std::find(logits, logits + kBlock, max_) - logits);
}

float LogitRow::KthLargest(int k) {
  candidates_.reserve(logits_.size());
  // At least k tokens reach the k-th largest of the blocks' maxima.
  candidates_.assign(block_max_.begin(), block_max_.end());
  const float bound = SelectLargest(candidates_, k);
  candidates_.clear();
  ForEachFrom(bound, [&](Token, float logit) { candidates_.push_back(logit); });
  return SelectLargest(candidates_, k);
}

void LogitRow::Best(int k, std::vector<TokenLogprob>& best) {
  best.clear();
  if (k <= 0) return;
  const float floor = KthLargest(k);
  auto ties = k - std::ranges::count_if(candidates_, [&](float logit) { return logit > floor; });
  ForEachFrom(floor, [&](Token token, float logit) {
    if (logit > floor || ties-- > 0) best.push_back({token, logit});
  });
  std::ranges::sort(best, [](const TokenLogprob& a, const TokenLogprob& b) {
    return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
  });
}

double LogitRow::Mass(float floor, float scale) const {
  const float to_log2 = scale * std::numbers::log2e_v<float>;
  double mass = 0;
  for (int block = 0; block < blocks(); ++block) {
    const float largest = block_max_[block];
    if (largest < floor || (largest - max_) * to_log2 < kNegligibleLog2) continue;
    const float* values = Block(block);
    FourFloats sum{};
#pragma GCC unroll 2
    for (int i = 0; i < kBlock; i += 4) {
      const FourFloats logits = LoadFour(values + i);
      const FourFloats x = (logits - max_) * to_log2;
      const auto counts = std::bit_cast<FourWords>((logits >= floor) & (x >= kNegligibleLog2));
      sum += std::bit_cast<FourFloats>(std::bit_cast<FourWords>(PowerOfTwo(x)) & counts);
    }
    mass += (sum[0] + sum[1]) + (sum[2] + sum[3]);
  }
  return mass;
}

Token LogitRow::Draw(float floor, float scale, const GumbelNoise& noise) const {
  const auto scaled = [&](double logit) { return (logit - max_) * scale; };
  Token winner = Greedy();
  double record = noise.At(winner);
  for (int block = 0; block < blocks(); ++block) {
    const float largest = block_max_[block];
    if (largest < floor || scaled(largest) + noise.BlockBound(block) < record) continue;
    const float* logits = Block(block);
    for (int i = 0; i < kBlock; ++i) {
      const Token token = block * kBlock + i;
      if (!(logits[i] >= floor) || scaled(logits[i]) + noise.TokenBound(token) < record) continue;
      if (const double score = scaled(logits[i]) + noise.At(token); score > record) {
        record = score;
        winner = token;
      }
    }
  }
  return winner;
}

}  // namespace tandem::kernels
