// The small parts that layers are made of. Their weights are on the device, which owns them.
#pragma once

#include "engine/kv_cache.h"
#include "kernels/device.h"

namespace tandem::engine {

struct RmsNorm {
  const float* weight = nullptr;
  float epsilon = 0;

  // `out` may be `in`.
  void operator()(kernels::Device& device, kernels::TensorView in, kernels::TensorView out) const {
    device.elementwise().RmsNorm(in, weight, epsilon, out);
  }
};

struct LinearWeights {
  kernels::Matrix weights;      // [N, K]
  const float* bias = nullptr;  // [N], or null

  // For LinearOps::Linear: out = x · weightsᵀ + bias, or out += that.
  kernels::Projection To(kernels::TensorView out) const { return {weights, out, bias}; }
  kernels::Projection AddTo(kernels::TensorView out) const { return {weights, out, bias, true}; }
};

// A layer's paged keys and values.
struct KvCacheGroup {
  // Its index in the model's list of cache groups.
  int group = 0;
  kernels::KvFormat format;

  kernels::KvLayer In(const KvCache& kv) const { return {format, kv.GroupBase(group)}; }
};

}  // namespace tandem::engine
