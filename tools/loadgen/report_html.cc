#include "tools/loadgen/charts.h"
#include "tools/loadgen/report.h"

namespace tandem::loadgen {
namespace {

constexpr const char* kPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>tandem bench</title>
<style>
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 78em; margin: 2em auto; padding: 0 1em; }
h2 { margin-top: 2em; border-bottom: 1px solid var(--faint); }
table { display: block; overflow-x: auto; border-collapse: collapse; margin: 1em 0; }
th, td { padding: .2em 1.4em .2em 0; text-align: left; vertical-align: top; }
.figures td, .figures th + th { text-align: right; font-variant-numeric: tabular-nums; }
thead th { border-bottom: 1px solid var(--faint); }
.note { border-left: 3px solid #e07b24; padding-left: .7em; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(22em, 100%), 1fr));
         gap: 1.5em; margin-top: 2em; }
figure { margin: 0; }
figcaption { min-height: 3em; }
figcaption b { display: block; }
figcaption span { font-size: 85%; margin-right: .6em; white-space: nowrap; }
svg text { font-size: 13px; fill: currentColor; }
svg path { fill: none; stroke: currentColor; stroke-linecap: round; stroke-linejoin: round; }
svg .grid { stroke: var(--faint); }
.line { stroke-width: 2; }
.dots { stroke-width: 5; opacity: .75; }
.target { stroke-dasharray: 5 5; }
.c0 { color: #2f7ed8; } .c1 { color: #e07b24; } .c2 { color: #2a9d68; }
</style>
<h1>tandem bench</h1>
)";

enum class Layout { kPairs, kFigures, kWords };

std::string HtmlTable(const tools::Table& table, Layout layout) {
  std::string html = layout == Layout::kFigures ? "<table class=\"figures\">\n" : "<table>\n";
  for (const std::vector<std::string>& row : table) {
    const bool heading = layout != Layout::kPairs && &row == &table.front();
    std::string cells;
    for (const std::string& cell : row) {
      cells +=
          fmt::format("<{0}>{1}</{0}>", heading || cells.empty() ? "th" : "td", EscapeHtml(cell));
    }
    const std::string line = fmt::format("<tr>{}</tr>", cells);
    html += heading ? fmt::format("<thead>{}</thead>\n", line) : line + "\n";
  }
  return html + "</table>\n";
}

std::string HtmlNotes(const std::vector<std::string>& notes) {
  std::string html;
  for (const std::string& note : notes) {
    html += fmt::format("<p class=\"note\">{}</p>\n", EscapeHtml(note));
  }
  return html;
}

std::string HtmlPlots(const std::vector<Plot>& plots) {
  std::string html = "<div class=\"plots\">\n";
  for (const Plot& plot : plots) html += DrawPlot(plot);
  return html + "</div>\n";
}

}  // namespace

std::string ReportAsHtml(const Report& report) {
  const Targets& targets = report.options.targets;
  std::string html =
      kPageHead + HtmlTable(SetupTable(report), Layout::kPairs) + HtmlNotes(report.notes);
  if (report.results.size() > 1) {
    html += "<h2>all runs</h2>\n" + HtmlTable(RunsTable(report.results), Layout::kFigures) +
            HtmlPlots(ChartsOfSweep(report.results, targets));
  }
  for (const Result& result : report.results) {
    const auto& [run, summary] = result;
    html += fmt::format("<h2>{}</h2>\n", EscapeHtml(run.level.ToString()));
    html += HtmlTable(TotalsTable(summary, report.options), Layout::kPairs);
    html += HtmlNotes(summary.notes) + HtmlTable(MetricsTable(summary), Layout::kFigures);
    if (summary.failed > 0) html += HtmlTable(FailuresTable(summary), Layout::kWords);
    html += HtmlPlots(ChartsOfRun(result, targets));
  }
  return html + "</html>\n";
}

}  // namespace tandem::loadgen
