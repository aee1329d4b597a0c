// The figures of a report, from which both its text and its JSON are made.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tools/planner/hardware.h"

namespace tandem::planner {

struct Entry {
  // The JSON key and value. std::monostate stands for an unknown value.
  std::string key;
  std::variant<std::monostate, double, bool, std::string> value;
  // The row in the text report. An entry without a label appears only in JSON.
  std::string label;
  std::string text;
};

using Entries = std::vector<Entry>;
using Maybe = std::optional<double>;

// The text report shows the value divided by `unit`.
Entry Number(std::string key, std::string label, Maybe value, double unit = 1);
Entry Text(std::string key, std::string label, std::string_view text);

inline Maybe If(bool known, double value) { return known ? Maybe(value) : std::nullopt; }

// One table of the text. Each column is an object of the JSON.
struct Section {
  struct Column {
    std::string key;
    std::string heading;
    // All columns have the same keys in the same order.
    Entries entries;
  };

  std::string heading;
  std::vector<Column> columns;
};

// How far some figures of a report can be trusted.
struct Basis {
  std::string figures;
  // "measured", "assumed", "exact" or "simulated".
  std::string kind;
  std::string source;
};

// The caveats that a reader of a report must know.
using Notes = std::vector<std::string>;

struct Report {
  // A line that goes before all else.
  std::string title;
  // The text shows the basis and the assumptions between these two.
  std::vector<Section> inputs;
  std::vector<Section> results;
  std::vector<Basis> basis;
  Assumptions assumptions;
  // Lines that follow the tables, and are not in the JSON.
  std::vector<std::string> lines;
  Notes notes;
};

std::string ReportAsJson(const Report& report);
std::string ReportAsText(const Report& report);

}  // namespace tandem::planner
