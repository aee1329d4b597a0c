// Distributes causal attention over threads, by query rows and by splits of the context (split-KV).
#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <vector>

#include "kernels/cpu/split.h"
#include "kernels/host/thread_pool.h"
#include "kernels/tensor.h"

namespace tandem::kernels::cpu {

// The queries of one sequence that use one KV head.
struct AttentionJob {
  // [tokens, group × head_dim], where `group` query heads share the KV head.
  TensorView queries;
  TensorView out;
  // The first token's position.
  int start = 0;
  // Only the PageSource reads these two.
  const int32_t* block_table = nullptr;
  int head = 0;
};

// Returns the pages of one split of a job's context, of which `tokens` tokens will be read. They
// must stay valid until the next call on the same thread.
using PageSource =
    absl::FunctionRef<SplitPages(const AttentionJob& job, int split, int tokens, int thread)>;

class Attention {
 public:
  Attention(const Isa& isa, ThreadPool& pool);

  // One call of `source` serves up to `max_rows` query rows, counting each head as a row.
  void Run(const AttentionShape& shape, std::span<const AttentionJob> jobs, int max_rows,
           PageSource source);

 private:
  // Some of a job's query rows.
  struct Block {
    const AttentionJob* job;
    int first;
    int rows;
    int splits;
    // If several threads share the block, the offset of its splits' results in `partials_`.
    // Otherwise -1.
    ptrdiff_t partials = -1;
  };
  struct Task {
    const Block* block;
    // -1 stands for all splits of the block.
    int split;
  };
  struct MergeTask {
    const Block* block;
    int first_row;
  };
  struct Thread {
    SplitAttention attention;
    Scratch queries;
    Scratch total;
    Scratch later;
  };

  // Returns the sum of the blocks' costs, in pairs of a row and a token.
  int64_t CutBlocks(std::span<const AttentionJob> jobs, int max_rows);
  void PlanTasks(int64_t cost);
  void RunTask(const Task& task, PageSource source, int thread);
  void MergeSplits(const Block& block, int first, int rows) const;
  void Finish(const Block& block, int first, int rows, const Partial& total) const;

  int Context(const Block& block, int row) const {
    return block.job->start + (block.first + row) / shape_.group + 1;
  }
  // The first of the block's rows that sees any of a split.
  int FirstRowIn(const Block& block, int split) const;
  Partial SharedPartial(const Block& block, int split) const;

  const Isa& isa_;
  ThreadPool& pool_;
  AttentionShape shape_;
  std::vector<Block> blocks_;
  std::vector<Task> tasks_;
  std::vector<MergeTask> merges_;
  std::vector<Thread> threads_;
  Scratch partial_memory_;
  float* partials_ = nullptr;
};

}  // namespace tandem::kernels::cpu
