#pragma once

#include <functional>

#include "engine/kv_cache.h"
#include "engine/layers/activations.h"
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
  // Hears of each cache group as soon as it is written. May be null.
  const std::function<void(int group)>* on_cache_written = nullptr;

  void CacheWritten(int group) const {
    if (on_cache_written == nullptr) return;
    device.stream().PublishWrites();
    (*on_cache_written)(group);
  }

  // Names what the device does next, if a trace is being written.
  void TraceStage(const char* stage) const {
    if (dispatcher != nullptr) dispatcher->TraceStage(micro_batch, stage);
  }
};

}  // namespace tandem::engine
