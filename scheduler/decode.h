// The decode scheduler: admission, the next batch, and preemption.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace tandem::scheduler {

// A request that holds pages. Its lengths count the tokens whose KV is stored.
struct RunningRequest {
  // The length after its next step.
  int next_length = 0;
  // The length if it runs to max_tokens. The pool can hold this much.
  int final_length = 0;
  int pages = 0;
  // False while it has nothing to compute, as when its KV or its first token is on the way.
  bool runnable = false;
};

// The request at the head of the waiting queue.
struct WaitingRequest {
  int length = 0;
  // The part of `length` that earlier attempts generated.
  int generated = 0;
  int final_length = 0;
  // Leading pages that it gets from the prefix cache. They are not among the free pages.
  int shared_pages = 0;
};

struct DecodeCapacity {
  int free_pages = 0;
  int max_batch = 0;
  // True if a request was preempted, and none has ended since.
  bool preempted = false;
};

// Returns the number of tokens for which the waiting request gets pages now, or nothing if it must
// wait. It gets its own length and some headroom, and must leave each running request a page to
// grow into. It never waits if the whole pool is free.
std::optional<int> AdmitToDecode(const WaitingRequest& waiting,
                                 std::span<const RunningRequest> running,
                                 const DecodeCapacity& capacity);

struct DecodeBatch {
  // The indexes of the requests in the step, in order. Once the preempted requests have left, there
  // are enough pages for all of these.
  std::vector<int> run;
  // The requests from this index on are preempted.
  int keep = 0;
};

// `running` is oldest first. A request that lacks a page preempts the youngest, and the youngest
// itself skips the step instead, so the oldest always advances. This assumes that a preemption
// frees all of a request's pages. Where pages may be shared, call it again until it preempts
// nothing.
void NextDecodeBatch(std::span<const RunningRequest> running, int free_pages, DecodeBatch& batch);

}  // namespace tandem::scheduler
