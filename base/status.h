// Error handling. Bad input, failed I/O and failed peers give a Status with a message that a user
// can act on. TANDEM_CHECK aborts, and is only for broken invariants.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

namespace tandem {

// Builds a Status of one code from a format string: `return NotFound("no tensor {}", name);`.
struct ErrorMaker {
  absl::StatusCode code;

  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return {code, fmt::format(format, std::forward<Args>(args)...)};
  }
};

// NOLINTBEGIN(readability-identifier-naming): these are called like functions.
inline constexpr ErrorMaker InvalidArgument{absl::StatusCode::kInvalidArgument};
inline constexpr ErrorMaker NotFound{absl::StatusCode::kNotFound};
inline constexpr ErrorMaker ResourceExhausted{absl::StatusCode::kResourceExhausted};
inline constexpr ErrorMaker FailedPrecondition{absl::StatusCode::kFailedPrecondition};
inline constexpr ErrorMaker Unimplemented{absl::StatusCode::kUnimplemented};
inline constexpr ErrorMaker Unavailable{absl::StatusCode::kUnavailable};
inline constexpr ErrorMaker DataLoss{absl::StatusCode::kDataLoss};
inline constexpr ErrorMaker Internal{absl::StatusCode::kInternal};
// NOLINTEND(readability-identifier-naming)

// Debian builds Abseil with its own string_view type. These two functions convert to and from it.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view Message(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// Returns `status` with "context: " before its message. An OK status is returned unchanged.
absl::Status Annotate(const absl::Status& status, std::string_view context);

// Returns the system's description of an errno value.
std::string ErrnoText(int error);

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace tandem

#define TANDEM_CHECK(condition) \
  ((condition) ? void(0) : ::tandem::CheckFailed(#condition, __FILE__, __LINE__))

#define RETURN_IF_ERROR(expression)                                       \
  do {                                                                    \
    if (absl::Status tandem_status = (expression); !tandem_status.ok()) { \
      return tandem_status;                                               \
    }                                                                     \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TANDEM_JOIN_NOW(a, b) a##b
#define TANDEM_JOIN(a, b) TANDEM_JOIN_NOW(a, b)
#define TANDEM_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) return std::move(result).status();      \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, expression) \
  TANDEM_ASSIGN_OR_RETURN(TANDEM_JOIN(tandem_result_, __LINE__), target, expression)
// NOLINTEND(bugprone-macro-parentheses)
