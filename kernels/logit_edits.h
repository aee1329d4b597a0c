// What a request does to the logits before the temperature.
#pragma once

#include <span>

#include "kernels/sampling.h"

namespace tandem::kernels {

// SamplingOps::UpdateCounts, for counts in host memory.
void AddToCounts(const CountUpdate& update, int vocab_size);

bool EditsLogits(const SampleRequest& request);

// Applies the bias, the repetition penalty, the presence and frequency penalties and the mask, in
// this order. Ids outside the row are passed over, and tokens past the mask's end are forbidden.
void EditLogits(const SampleRequest& request, std::span<float> logits);

// The first token that the mask allows, or 0 if it allows none.
Token FirstAllowed(std::span<const uint32_t> mask, size_t vocab_size);

}  // namespace tandem::kernels
