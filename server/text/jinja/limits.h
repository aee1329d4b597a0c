// How a template fails, and the limits that make a runaway one fail.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "server/text/marked_text.h"

namespace tandem::text::jinja {

// Nearly every operation of the language can fail, so this folder throws, and ChatTemplate turns
// the exception into a Status.
struct Error : std::runtime_error {
  static constexpr int kRaised = -1;  // The line of a template's own raise_exception.

  explicit Error(const std::string& message, int line = 0) : runtime_error(message), line(line) {}

  int line;  // In the template; 0 if not known yet.
};

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
inline constexpr size_t kMaxItems = size_t{1} << 20;  // In one list or dict.
inline constexpr int kMaxValueDepth = 128;
inline constexpr int kMaxSyntaxDepth = 200;
inline constexpr int kMaxRenderDepth = 600;

// Work is counted in bytes made or read, which bounds both time and memory.
inline constexpr size_t kMaxWork = size_t{1} << 29;
inline constexpr size_t kStep = 64;  // The work of one operation, or of making one value.

// The count belongs to the calling thread, and starts anew with each parse and each render. Spend
// also fails soon after `stop` is requested.
void ResetWork(std::stop_token stop = {});
void Spend(size_t work);

// These fail rather than pass kMaxTextBytes or kMaxItems.
void CheckBytes(size_t count);
void CheckItems(size_t count);
void Append(MarkedText& out, std::string_view text, Origin origin = Origin::kTemplate);
void Append(MarkedText& out, const MarkedText& source, std::string_view part);
void Append(MarkedText& out, const MarkedText& source);

// Counts one level of recursion during its lifetime, and fails beyond `limit`.
class Level {
 public:
  Level(int& depth, int limit);
  ~Level() { --depth_; }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;

 private:
  int& depth_;
};

}  // namespace tandem::text::jinja
