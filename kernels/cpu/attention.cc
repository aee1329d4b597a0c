#include "kernels/cpu/attention.h"

#include <algorithm>

namespace tandem::kernels::cpu {
namespace {

constexpr size_t kMaxPartialFloats = size_t{64} << 20;
constexpr int kMergeRows = 16;

}  // namespace

Attention::Attention(const Isa& isa, ThreadPool& pool) : isa_(isa), pool_(pool) {
  for (int thread = 0; thread < pool.size(); ++thread) threads_.push_back({SplitAttention(isa)});
}

void Attention::Run(const AttentionShape& shape, std::span<const AttentionJob> jobs, int max_rows,
                    PageSource source) {
  shape_ = shape;
  PlanTasks(CutBlocks(jobs, max_rows));
  // A short context has too few splits to occupy the threads, so the blocks of query rows get
  // smaller.
  while (max_rows > SplitAttention::kMaxRows && std::ssize(tasks_) < 2 * pool_.size() - 1) {
    max_rows /= 2;
    PlanTasks(CutBlocks(jobs, max_rows));
  }
  pool_.For(static_cast<int>(tasks_.size()), 1,
            [&](int task, int /*end*/, int thread) { RunTask(tasks_[task], source, thread); });
  if (merges_.empty()) return;
  const Block& typical = *merges_.front().block;
  const int64_t cost =
      int64_t{typical.splits} * std::min(typical.rows, kMergeRows) * shape.layout.value_dim;
  pool_.ForEach(static_cast<int>(merges_.size()), cost, [&](int index) {
    const auto& [block, first] = merges_[index];
    MergeSplits(*block, first, std::min(kMergeRows, block->rows - first));
  });
}

int64_t Attention::CutBlocks(std::span<const AttentionJob> jobs, int max_rows) {
  blocks_.clear();
  int64_t cost = 0;
  for (const AttentionJob& job : jobs) {
    // The last rows cost the most. They go first, so that the threads finish together.
    for (int end = job.queries.rows * shape_.group; end > 0; end -= max_rows) {
      Block block{&job, std::max(0, end - max_rows), std::min(end, max_rows), 0};
      const int context = Context(block, block.rows - 1);
      block.splits = CeilDiv(context, kSplitTokens);
      cost += int64_t{block.rows} * context;
      blocks_.push_back(block);
    }
  }
  return cost;
}

void Attention::PlanTasks(int64_t cost) {
  tasks_.clear();
  merges_.clear();
  // Threads share a block, split by split, if one thread alone would finish long after the others.
  const int64_t max_unshared = pool_.size() == 1 ? cost : cost / (4 * pool_.size());
  size_t floats = 0;
  for (Block& block : blocks_) {
    const size_t needed = Partial::Floats(shape_, block.rows) * block.splits;
    if (block.splits > 1 && int64_t{block.rows} * Context(block, block.rows - 1) > max_unshared &&
        floats + needed <= kMaxPartialFloats) {
      block.partials = static_cast<ptrdiff_t>(floats);
      floats += needed;
    } else {
      tasks_.push_back({&block, -1});
    }
  }
  for (const Block& block : blocks_) {
    if (block.partials < 0) continue;
    for (int split = 0; split < block.splits; ++split) tasks_.push_back({&block, split});
    for (int row = 0; row < block.rows; row += kMergeRows) merges_.push_back({&block, row});
  }
  partials_ = partial_memory_.Get<float>(floats);
}

int Attention::FirstRowIn(const Block& block, int split) const {
  return std::max(0, (split * kSplitTokens - block.job->start) * shape_.group - block.first);
}

Partial Attention::SharedPartial(const Block& block, int split) const {
  return Partial::In(partials_ + block.partials + Partial::Floats(shape_, block.rows) * split,
                     shape_, block.rows);
}

void Attention::RunTask(const Task& task, PageSource source, int thread) {
  constexpr int kMaxRows = SplitAttention::kMaxRows;
  const Block& block = *task.block;
  Thread& own = threads_[thread];
  const int key_dim = shape_.layout.key_dim;
  const PackedInput queries(isa_, shape_.format, block.rows, key_dim, own.queries);
  for (int row = 0; row < block.rows; ++row) {
    const int index = block.first + row;
    queries.Set(row, block.job->queries[index / shape_.group] + index % shape_.group * key_dim);
  }
  const auto partial_in = [&](Scratch& memory, int rows) {
    return Partial::In(memory.Get<float>(Partial::Floats(shape_, rows)), shape_, rows);
  };
  const bool whole = task.split < 0;
  const Partial total =
      whole ? partial_in(own.total, block.rows) : SharedPartial(block, task.split);
  const Partial later = partial_in(own.later, kMaxRows);

  const int first_split = whole ? 0 : task.split;
  for (int split = first_split; split < (whole ? block.splits : task.split + 1); ++split) {
    const auto visible_to = [&](int row) {
      return std::min(kSplitTokens, Context(block, row) - split * kSplitTokens);
    };
    const SplitPages pages = source(*block.job, split, visible_to(block.rows - 1), thread);
    for (int first = FirstRowIn(block, split); first < block.rows; first += kMaxRows) {
      const int rows = std::min(kMaxRows, block.rows - first);
      int visible[kMaxRows];
      for (int row = 0; row < rows; ++row) visible[row] = visible_to(first + row);
      own.attention.Run(shape_, queries.Slice(first, rows), visible, pages,
                        split == first_split ? total.From(first) : later);
      if (split != first_split) MergeSplit(isa_, later, rows, total.From(first));
    }
  }
  if (whole) Finish(block, 0, block.rows, total);
}

void Attention::MergeSplits(const Block& block, int first, int rows) const {
  const Partial total = SharedPartial(block, 0);
  for (int split = 1; split < block.splits; ++split) {
    const int from = std::max(first, FirstRowIn(block, split));
    if (from >= first + rows) break;
    MergeSplit(isa_, SharedPartial(block, split).From(from), first + rows - from, total.From(from));
  }
  Finish(block, first, rows, total);
}

void Attention::Finish(const Block& block, int first, int rows, const Partial& total) const {
  const int width = shape_.layout.value_dim;
  for (int row = first; row < first + rows; ++row) {
    const int index = block.first + row;
    float* __restrict out = block.job->out[index / shape_.group] + index % shape_.group * width;
    const float* values = total.Row(row);
    const float factor = 1 / total.totals[row].sum;
    for (int i = 0; i < width; ++i) out[i] = values[i] * factor;
  }
}

}  // namespace tandem::kernels::cpu
