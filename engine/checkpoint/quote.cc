#include "engine/checkpoint/quote.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tandem::engine {

std::string Quote(const nlohmann::json& value) {
  constexpr size_t kMaxLength = 120;
  // dump() recurses, so it must not meet deep nesting.
  if (value.is_object()) return "{...}";
  const auto nested = [](const nlohmann::json& element) { return element.is_structured(); };
  if (value.is_array() && std::any_of(value.begin(), value.end(), nested)) return "[...]";
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= kMaxLength ? text : text.substr(0, kMaxLength) + "...";
}

}  // namespace tandem::engine
