#include "tools/common/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tandem::tools {

std::string FormatNumber(double value, int max_decimals) {
  if (value == std::round(value)) return fmt::format("{:.0f}", value);
  const int decimals = 2 - static_cast<int>(std::floor(std::log10(std::abs(value))));
  return fmt::format("{:.{}f}", value, std::clamp(decimals, 0, max_decimals));
}

std::string FormatPercent(std::optional<double> ratio) {
  return ratio ? fmt::format("{:.1f}%", *ratio * 100) : "-";
}

std::string FormatTable(const Table& table) {
  std::vector<size_t> widths(table.front().size());
  for (const std::vector<std::string>& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : table) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

}  // namespace tandem::tools
