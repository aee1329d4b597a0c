#pragma once

#include <string>
#include <vector>

namespace tandem::text {

// A tool call, or a streamed delta of one.
struct ToolCall {
  // The call's position among the reply's calls.
  int index = 0;
  // Only a call's first delta has an id and a name.
  std::string id;
  std::string name;
  std::string arguments;

  bool operator==(const ToolCall&) const = default;
};

// A model's parsed reply, or a streamed delta of it.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;

  // Merges the next delta into this reply.
  void Append(Reply next);
  // Returns the total size of all its strings.
  size_t bytes() const;
  bool empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
  bool operator==(const Reply&) const = default;
};

}  // namespace tandem::text
