#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/common/table.h"
#include "tools/planner/report.h"

namespace tandem::planner {
namespace {

using Document = nlohmann::ordered_json;

Document EntriesJson(const Entries& entries) {
  Document object;
  for (const Entry& entry : entries) {
    Document& value = object[entry.key];
    if (const auto* text = std::get_if<std::string>(&entry.value)) {
      value = *text;
    } else if (const auto* number = std::get_if<double>(&entry.value)) {
      const bool whole = *number == std::floor(*number) && std::abs(*number) < 0x1p53;
      value = whole ? Document(static_cast<int64_t>(*number)) : Document(*number);
    }
  }
  return object;
}

// Makes one column for each list. Rows without a label or a known value are left out.
std::string EntriesTable(std::vector<std::string> heading, const std::vector<Entries>& columns) {
  tools::Table table = {std::move(heading)};
  for (size_t i = 0; i < columns.front().size(); ++i) {
    std::vector<std::string> row = {columns.front()[i].label};
    bool known = false;
    for (const Entries& column : columns) {
      row.push_back(column[i].text);
      known = known || column[i].value.index() != 0;
    }
    if (known && !row.front().empty()) table.push_back(std::move(row));
  }
  return tools::FormatTable(table) + "\n";
}

std::string FlagsLine(std::string_view pool, const Entries& entries) {
  const std::string& flags = std::ranges::find(entries, "flags", &Entry::key)->text;
  return flags.empty() ? "" : fmt::format("Flags of tandem {}: {}\n", pool, flags);
}

}  // namespace

std::string ReportAsJson(const Report& report) {
  Document document = {
      {"model", EntriesJson(report.model)},       {"hardware", EntriesJson(report.hardware)},
      {"workload", EntriesJson(report.workload)}, {"prefill", EntriesJson(report.prefill)},
      {"decode", EntriesJson(report.decode)},     {"money", EntriesJson(report.money)}};
  for (const AssumptionInfo& info : AllAssumptions()) {
    const Assumption& assumption = report.assumptions.*info.member;
    document["assumptions"][std::string(info.name)] = {{"value", assumption.value},
                                                       {"source", assumption.source}};
  }
  document["notes"] = report.notes;
  // A file's name need not be UTF-8.
  return document.dump(2, ' ', /*ensure_ascii=*/false, Document::error_handler_t::replace) + "\n";
}

std::string ReportAsText(const Report& report) {
  tools::Table assumed = {{"ASSUMPTION", "VALUE", "SOURCE"}};
  for (const AssumptionInfo& info : AllAssumptions()) {
    const Assumption& assumption = report.assumptions.*info.member;
    assumed.push_back(
        {fmt::format("--{}", info.name), fmt::format("{:g}", assumption.value), assumption.source});
  }
  std::string text = EntriesTable({"MODEL", "VALUE"}, {report.model}) +
                     EntriesTable({"HARDWARE", "VALUE"}, {report.hardware}) +
                     EntriesTable({"WORKLOAD", "VALUE"}, {report.workload}) +
                     tools::FormatTable(assumed) + "\n" +
                     EntriesTable({"POOL", "PREFILL", "DECODE"}, {report.prefill, report.decode}) +
                     EntriesTable({"MONEY", "VALUE"}, {report.money}) +
                     FlagsLine("prefill", report.prefill) + FlagsLine("decode", report.decode);
  for (const std::string& note : report.notes) text += fmt::format("Note: {}\n", note);
  return text;
}

}  // namespace tandem::planner
