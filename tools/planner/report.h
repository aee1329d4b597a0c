// Turns a plan into one list of figures, from which both the text and the JSON report are made.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "scheduler/money.h"
#include "tools/planner/inputs.h"
#include "tools/planner/plan.h"

namespace tandem::planner {

struct Entry {
  // The JSON key and value. std::monostate stands for an unknown value.
  std::string key;
  std::variant<std::monostate, double, std::string> value;
  // The row in the text report. An entry without a label appears only in JSON.
  std::string label;
  std::string text;
};

using Entries = std::vector<Entry>;

struct Report {
  Entries model;
  Entries hardware;
  Entries workload;
  // These two have the same keys in the same order.
  Entries prefill;
  Entries decode;
  Entries money;
  Assumptions assumptions;
  Notes notes;
};

Report MakeReport(const Options& options, const scheduler::Prices& prices,
                  const std::string& model_name, const Setup& setup, const Plan& plan, Notes notes);

std::string ReportAsJson(const Report& report);
std::string ReportAsText(const Report& report);

}  // namespace tandem::planner
