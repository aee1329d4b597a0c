#include "tools/planner/entries.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/common/table.h"

namespace tandem::planner {
namespace {

using Document = nlohmann::ordered_json;

Document EntriesJson(const Entries& entries) {
  Document object;
  for (const Entry& entry : entries) {
    Document& value = object[entry.key];
    if (const auto* text = std::get_if<std::string>(&entry.value)) {
      value = *text;
    } else if (const auto* truth = std::get_if<bool>(&entry.value)) {
      value = *truth;
    } else if (const auto* number = std::get_if<double>(&entry.value)) {
      const bool whole = *number == std::floor(*number) && std::abs(*number) < 0x1p53;
      value = whole ? Document(static_cast<int64_t>(*number)) : Document(*number);
    }
  }
  return object;
}

// Rows without a label or a known value are left out.
std::string SectionTable(const Section& section) {
  tools::Table table = {{section.heading}};
  for (const Section::Column& column : section.columns) table[0].push_back(column.heading);
  const Entries& first = section.columns.front().entries;
  for (size_t i = 0; i < first.size(); ++i) {
    std::vector<std::string> row = {first[i].label};
    bool known = false;
    for (const Section::Column& column : section.columns) {
      row.push_back(column.entries[i].text);
      known = known || column.entries[i].value.index() != 0;
    }
    if (known && !row.front().empty()) table.push_back(std::move(row));
  }
  return tools::FormatTable(table) + "\n";
}

}  // namespace

Entry Number(std::string key, std::string label, Maybe value, double unit) {
  if (!value) return {std::move(key), {}, std::move(label), "-"};
  return {std::move(key), *value, std::move(label), tools::FormatNumber(*value / unit)};
}

Entry Text(std::string key, std::string label, std::string_view text) {
  return {std::move(key), std::string(text), std::move(label), std::string(text)};
}

std::string ReportAsJson(const Report& report) {
  Document document;
  if (!report.title.empty()) document["title"] = report.title;
  for (const std::vector<Section>* sections : {&report.inputs, &report.results}) {
    for (const Section& section : *sections) {
      for (const auto& column : section.columns) document[column.key] = EntriesJson(column.entries);
    }
  }
  for (const auto& [figures, kind, source] : report.basis) {
    document["basis"][figures] = {{"kind", kind}, {"source", source}};
  }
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
  tools::Table basis = {{"FIGURES", "ARE", "SOURCE"}};
  for (const auto& [figures, kind, source] : report.basis) basis.push_back({figures, kind, source});
  tools::Table assumed = {{"ASSUMPTION", "VALUE", "SOURCE"}};
  for (const AssumptionInfo& info : AllAssumptions()) {
    const Assumption& assumption = report.assumptions.*info.member;
    assumed.push_back(
        {fmt::format("--{}", info.name), fmt::format("{:g}", assumption.value), assumption.source});
  }
  std::string text = report.title.empty() ? "" : report.title + "\n\n";
  for (const Section& section : report.inputs) text += SectionTable(section);
  text += tools::FormatTable(basis) + "\n" + tools::FormatTable(assumed) + "\n";
  for (const Section& section : report.results) text += SectionTable(section);
  for (const std::string& line : report.lines) text += line + "\n";
  for (const std::string& note : report.notes) text += fmt::format("Note: {}\n", note);
  return text;
}

}  // namespace tandem::planner
