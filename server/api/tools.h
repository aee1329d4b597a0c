// `tools`, `tool_choice` and `parallel_tool_calls`. Errors are left in the Field's status.
#pragma once

#include <vector>

#include "server/json/fields.h"

namespace tandem::server {

inline constexpr size_t kMaxTools = 512;

struct ToolUse {
  // The `function` of each tool that the model may call. Empty if it is to see no tools.
  std::vector<Field> functions;
  bool required = false;
  bool parallel = true;
};

ToolUse ReadToolUse(const Field& request);

}  // namespace tandem::server
