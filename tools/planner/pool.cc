#include "tools/planner/pool.h"

#include <cmath>
#include <limits>

#include "base/token.h"
#include "scheduler/headroom.h"

namespace tandem::planner {
namespace {

StepTime PrefillStep(const Unit& unit, double tokens, const Workload& load) {
  const double prompts = tokens / load.computed();
  // A step reads the KV of all of its prompts. If it holds one chunk of a long prompt, it reads the
  // KV that precedes the chunk.
  return TimeStep(unit, {.tokens = tokens,
                         .sampled = prompts,
                         .context = load.prefill_context,
                         .read = std::max(prompts * load.input, load.prefill_context),
                         .transferred = prompts * load.input});
}

// The time for one prompt if all ranks of the unit share it, with at most `chunk_tokens` each.
double SpreadSeconds(const Unit& unit, double chunk_tokens, const Workload& load) {
  const double share = load.computed() / unit.dp_size();
  if (unit.dp_size() == 1 || share < kPageTokens || unit.setup->context_parallel == "off") {
    return std::numeric_limits<double>::infinity();
  }
  const double tokens = std::min(chunk_tokens, share);
  const double context = load.prefill_context;
  const StepWork work{tokens, 1, context, std::max(context, tokens), tokens, context, context};
  return TimeStep(unit, work).total * share / tokens;
}

// The mean wait if all data-parallel replicas share one queue.
double QueueSeconds(const Pool& pool, const Workload& load) {
  const double dp_size = pool.units * pool.unit.dp_size();
  const double busy = *load.rate / pool.capacity();
  const double service = pool.unit.dp_size() / pool.unit_capacity;
  return scheduler::MeanWait(dp_size, busy) * service * (1 + load.spread * load.spread) / 2;
}

// Models the decode steps of one data-parallel replica as a function of its batch size.
struct DecodeModel {
  const Unit& unit;
  const Workload& load;

  int StepTokens(int batch) const { return batch * (1 + unit.draft_tokens); }

  // The expected output tokens per sequence. A draft token counts only if it and all drafts before
  // it are accepted.
  double TokensPerStep() const {
    const double acceptance = unit.setup->hardware.assume.acceptance.value;
    double tokens = 1;
    for (int draft = 0; draft < unit.draft_tokens; ++draft) tokens = 1 + acceptance * tokens;
    return tokens;
  }

  StepTime Step(int batch) const {
    const double arrivals = batch * TokensPerStep() / load.output;
    return TimeStep(unit, {.tokens = 1.0 * StepTokens(batch),
                           .sampled = 1.0 * StepTokens(batch),
                           .context = load.decode_context,
                           .read = batch * load.decode_context,
                           .transferred = arrivals * load.input});
  }

  double Latency(int batch) const { return Step(batch).total / TokensPerStep(); }
  // The requests per second of the whole unit.
  double Capacity(int batch) const { return unit.dp_size() * batch / Latency(batch) / load.output; }

  // Each sequence needs one spare page to grow into.
  double KvNeeded(int batch) const {
    return unit.KvBytes() * std::max(load.longest, batch * (load.decode_context + kPageTokens)) +
           batch * unit.StateBytes();
  }
};

}  // namespace

Memory RankMemory(const Unit& unit, int tokens, const Goals& goals) {
  Memory memory = unit.MemoryFor(tokens);
  memory.kv = std::min(memory.kv, goals.kv_memory.value_or(memory.kv));
  return memory;
}

bool Misses(double seconds, const std::optional<double>& target_ms) {
  return target_ms && seconds * 1000 > *target_ms;
}

double UnitsFor(const Pool& pool, double rate) {
  const double planned = pool.unit_capacity * pool.unit.setup->hardware.assume.utilization.value;
  // Rounding must not add a unit to a pool that is just full.
  return std::ceil(rate / planned * (1 - 1e-12));
}

Sizing SizePrefill(const Unit& unit, int chunk_tokens, const Workload& load, const Goals& goals) {
  Pool pool{.unit = unit,
            .batch = chunk_tokens,
            .step = PrefillStep(unit, chunk_tokens, load),
            .memory = RankMemory(unit, chunk_tokens, goals)};
  const double kv_needed =
      unit.KvBytes() * std::max<double>(load.longest, chunk_tokens) + unit.StateBytes();
  if (pool.memory.kv < kv_needed) return OutOfMemory{unit, pool.memory, kv_needed};

  const double own_tokens = std::min<double>(chunk_tokens, load.computed());
  const StepTime own_step = PrefillStep(unit, own_tokens, load);
  pool.latency_alone = std::min(own_step.total * load.computed() / own_tokens,
                                SpreadSeconds(unit, own_tokens, load));
  if (Misses(pool.latency_alone, goals.ttft)) {
    return TooSlow{unit, pool.latency_alone, own_step.bound};
  }

  pool.bound = pool.step.bound;
  pool.unit_capacity = unit.dp_size() * chunk_tokens / pool.step.total / load.computed();
  for (pool.units = UnitsFor(pool, *load.rate);; pool.units = std::ceil(pool.units * 1.001)) {
    pool.latency = pool.latency_alone + QueueSeconds(pool, load);
    if (!Misses(pool.latency, goals.ttft)) return pool;
  }
}

Sizing SizeDecode(const Unit& unit, const Workload& load, const Goals& goals) {
  const DecodeModel replica{unit, load};
  const auto memory = [&](int batch) { return RankMemory(unit, replica.StepTokens(batch), goals); };
  const auto fits = [&](int batch) { return memory(batch).kv >= replica.KvNeeded(batch); };
  const auto in_time = [&](int batch) { return !Misses(replica.Latency(batch), goals.tpot); };
  if (!fits(1)) return OutOfMemory{unit, memory(1), replica.KvNeeded(1)};
  if (!in_time(1)) return TooSlow{unit, replica.Latency(1), replica.Step(1).bound};

  const int max = goals.max_batch.value_or(kMaxBatch);
  const int fitting = LargestPassing(max, fits);
  const int allowed = LargestPassing(fitting, in_time);
  // Once the device is saturated, a larger batch only makes each sequence slower.
  int batch = allowed;
  while (!goals.max_batch && batch > 1 &&
         replica.Capacity(batch / 2) * kMinGain > replica.Capacity(allowed)) {
    batch /= 2;
  }

  Pool pool{.unit = unit,
            .batch = batch,
            .step = replica.Step(batch),
            .memory = memory(batch),
            .unit_capacity = replica.Capacity(batch),
            .latency_alone = replica.Latency(1)};
  if (batch < allowed || batch == max) {
    pool.bound = pool.step.bound;
  } else {
    pool.bound = allowed < fitting ? Bound::kLatencyTarget : Bound::kKvMemory;
  }
  pool.units = UnitsFor(pool, *load.rate);
  // The batch grows until the pool finishes requests as fast as they arrive.
  pool.latency = replica.Latency(LargestPassing(
      batch, [&](int held) { return replica.Capacity(held - 1) * pool.units < *load.rate; }));
  return pool;
}

}  // namespace tandem::planner
