#pragma once

#include <functional>

#include "engine/kv_cache.h"
#include "engine/layers/activations.h"
#include "engine/layers/layer_weights.h"
#include "engine/unit/context_exchange.h"
#include "transport/ep/token_dispatcher.h"

namespace tandem::engine {

// What the layers need to know of one micro-batch on its way through them.
struct ForwardContext {
  kernels::Device& device;
  const KvCache& kv;
  // Null for a model without experts.
  ep::TokenDispatcher* dispatcher;
  int micro_batch;
  const Activations& activations;
  kernels::AttentionMetadata attention;
  // The chunks of other ranks' prompts, and what brings their context. That is null unless a prompt
  // is spread in this step.
  kernels::AttentionMetadata guests;
  ContextExchange* context_exchange = nullptr;
  // Hears of each cache group as soon as it is written. May be null.
  const std::function<void(int group)>* on_cache_written = nullptr;

  // A layer calls this between storing its KV and attending, even with no tokens.
  void CacheWritten(int group) const {
    if (context_exchange != nullptr) {
      TraceStage("context");
      context_exchange->Exchange(micro_batch, kv.GroupBase(group));
      TraceStage("attention");
    }
    if (on_cache_written == nullptr) return;
    device.stream().PublishWrites();
    (*on_cache_written)(group);
  }

  // Calls attend(metadata, pages) for the rank's own sequences, and then for its guests.
  template <typename Attend>
  void ForEachAttention(const KvCacheGroup& cache, Attend attend) const {
    if (!attention.host_sequences.empty()) attend(attention, cache.In(kv));
    if (guests.host_sequences.empty()) return;
    attend(guests, kernels::KvLayer{cache.format, context_exchange->context()});
  }

  // Names what the device does next, if a trace is being written.
  void TraceStage(const char* stage) const {
    if (dispatcher != nullptr) dispatcher->TraceStage(micro_batch, stage);
  }
};

}  // namespace tandem::engine
