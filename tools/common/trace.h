// Reads request traces in Mooncake's format. Each line is a JSON object with `timestamp` in
// milliseconds, `input_length`, `output_length` and `hash_ids`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/status.h"

namespace tandem::tools {

inline constexpr int kTraceBlockTokens = 512;

struct TraceRequest {
  // Seconds after the trace's first request.
  double time = 0;
  // Lengths in tokens. Only the output length may be 0.
  int input_length = 0;
  int output_length = 0;
  // One id for each block of the prompt, including a partial last block. Two requests share a
  // prefix as far as their ids are equal. The list is empty for a prompt that shares nothing.
  std::vector<int64_t> hash_ids;
};

// Returns at least one request, in order of time. An error names the file and the line.
absl::StatusOr<std::vector<TraceRequest>> ReadTrace(const std::filesystem::path& path);

}  // namespace tandem::tools
