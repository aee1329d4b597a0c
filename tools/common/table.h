// Formats numbers and tables as plain text for a terminal.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tandem::tools {

// Formats `value` with at least three significant digits and no exponent, such as "0.0989".
std::string FormatNumber(double value, int max_decimals = 8);

// Formats 0.545 as "54.5%", and an unknown ratio as "-".
std::string FormatPercent(std::optional<double> ratio);

// A table has at least one row, and all of its rows have the same number of cells.
using Table = std::vector<std::vector<std::string>>;

// Returns one line for each row, with the columns aligned on the left.
std::string FormatTable(const Table& table);

}  // namespace tandem::tools
