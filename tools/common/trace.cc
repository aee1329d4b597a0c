#include "tools/common/trace.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "server/text/utf8.h"

namespace tandem::tools {
namespace {

constexpr int kMaxTraceTokens = 1 << 24;

absl::StatusOr<double> TraceNumber(const nlohmann::json& line, const char* key) {
  if (!line.contains(key)) return InvalidArgument("{} is missing", key);
  const nlohmann::json& value = line[key];
  if (value.is_number()) return value.get<double>();
  return InvalidArgument("{} must be a number, not of type {}", key, value.type_name());
}

absl::StatusOr<int> TraceLength(const nlohmann::json& line, const char* key, int min) {
  ASSIGN_OR_RETURN(const double length, TraceNumber(line, key));
  if (length >= min && length <= kMaxTraceTokens && length == std::floor(length)) {
    return static_cast<int>(length);
  }
  return InvalidArgument("{} must be a whole number from {} to {}, not {}", key, min,
                         kMaxTraceTokens, length);
}

absl::StatusOr<nlohmann::json> TraceObject(absl::string_view text) {
  std::string problem;
  try {
    nlohmann::json line = nlohmann::json::parse(text.begin(), text.end());
    if (line.is_object()) return line;
    problem = fmt::format("it is of type {}", line.type_name());
  } catch (const nlohmann::json::parse_error& error) {
    // nlohmann counts bytes from 1.
    problem = error.byte > text.size()
                  ? "it ends too soon"
                  : fmt::format("column {} is unexpected: '{}'", error.byte,
                                absl::CHexEscape(text.substr(error.byte - 1, 8)));
  } catch (const nlohmann::json::out_of_range&) {
    problem = "a number is too large";
  }
  return InvalidArgument(
      "not a JSON object ({}); a trace is uncompressed UTF-8 text with one object on each line",
      problem);
}

// Some tools write 4 as 4.0. Above 2^53, two different ids could have been rounded to one double.
bool IsBlockId(const nlohmann::json& id) {
  if (!id.is_number_float()) return id.is_number_integer();
  const double value = id.get<double>();
  return value == std::floor(value) && std::abs(value) < 0x1p53;
}

absl::StatusOr<TraceRequest> ParseTraceLine(absl::string_view text) {
  ASSIGN_OR_RETURN(const nlohmann::json line, TraceObject(text));
  TraceRequest request;
  ASSIGN_OR_RETURN(request.time, TraceNumber(line, "timestamp"));
  ASSIGN_OR_RETURN(request.input_length, TraceLength(line, "input_length", 1));
  ASSIGN_OR_RETURN(request.output_length, TraceLength(line, "output_length", 0));
  const auto ids = line.find("hash_ids");
  if (ids == line.end()) return InvalidArgument("hash_ids is missing; [] shares nothing");
  if (!ids->is_array() || !std::all_of(ids->begin(), ids->end(), IsBlockId)) {
    return InvalidArgument("hash_ids must be a list of integers");
  }
  ids->get_to(request.hash_ids);
  // A trace with another block size would silently give the wrong shared prefixes.
  const size_t blocks = (request.input_length + kTraceBlockTokens - 1) / kTraceBlockTokens;
  if (!ids->empty() && ids->size() != blocks) {
    return InvalidArgument("{} tokens need {} hash_ids, one for each {} tokens, not {}",
                           request.input_length, blocks, kTraceBlockTokens, ids->size());
  }
  return request;
}

}  // namespace

absl::StatusOr<std::vector<TraceRequest>> ReadTrace(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string document, ReadFile(path));
  std::vector<TraceRequest> trace;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(ToAbsl(text::WithoutBom(document)), '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    absl::StatusOr<TraceRequest> request = ParseTraceLine(line);
    if (!request.ok()) {
      return Annotate(request.status(), fmt::format("{}:{}", path.string(), number));
    }
    trace.push_back(*std::move(request));
  }
  if (trace.empty()) return InvalidArgument("{} holds no requests", path.string());
  std::ranges::stable_sort(trace, {}, &TraceRequest::time);
  const double first = trace.front().time;
  for (TraceRequest& request : trace) request.time = (request.time - first) / 1000;
  return trace;
}

}  // namespace tandem::tools
