#include "tools/loadgen/plot.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/status.h"

namespace tandem::loadgen {
namespace {

// The edges of the plot area, within a drawing of 480 by 270.
constexpr double kLeft = 56;
constexpr double kRight = 462;
constexpr double kTop = 10;
constexpr double kBottom = 228;

// An axis runs from 0 to a round number, in steps of 1, 2 or 5 times a power of ten.
struct Axis {
  Axis(double max, double from, double to) : from(from), to(to) {
    if (max <= 0) max = 1;
    step = std::pow(10, std::floor(std::log10(max / 5)));
    for (const double factor : {2.0, 2.5, 2.0}) {
      if (max / step > 6) step *= factor;
    }
    steps = static_cast<int>(std::ceil(max / step));
  }

  double At(double value) const { return std::lerp(from, to, value / (step * steps)); }

  double from;
  double to;
  double step;
  int steps;
};

std::string DrawAxes(const Axis& x, const Axis& y) {
  std::string svg;
  for (int i = 0; i <= y.steps; ++i) {
    svg += fmt::format(R"(<path class="grid" d="M{0} {1:.1f}H{2}"/>)"
                       R"(<text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4:.7g}</text>)",
                       kLeft, y.At(i * y.step), kRight, kLeft - 6, i * y.step);
  }
  for (int i = 0; i <= x.steps; ++i) {
    svg += fmt::format(R"(<path class="grid" d="M{0:.1f} {1}v4"/>)"
                       R"(<text x="{0:.1f}" y="{2}" text-anchor="middle">{3:.7g}</text>)",
                       x.At(i * x.step), kBottom, kBottom + 17, i * x.step);
  }
  return svg;
}

std::string DrawSeries(const Series& series, size_t colour, const Axis& x, const Axis& y) {
  std::string line;
  std::string dots;
  std::set<std::pair<int, int>> covered;
  for (const Point& point : series.points) {
    const std::string place = fmt::format("{:.1f} {:.1f}", x.At(point.x), y.At(point.y));
    if (series.marks != Series::Marks::kDots) line += (line.empty() ? "M" : "L") + place;
    if (series.marks != Series::Marks::kLine &&
        covered.emplace(x.At(point.x) / 2, y.At(point.y) / 2).second) {
      dots += fmt::format("M{}h0", place);
    }
  }
  return fmt::format(R"(<g class="c{}"><path class="line" d="{}"/><path class="dots" d="{}"/></g>)",
                     colour, line, dots);
}

}  // namespace

std::string DrawPlot(const Plot& plot) {
  std::optional<Point> max;
  for (const Series& series : plot.series) {
    for (const Point& point : series.points) {
      max =
          Point{std::max(max.value_or(point).x, point.x), std::max(max.value_or(point).y, point.y)};
    }
  }
  if (!max) return "";
  // A target far above the points would flatten them.
  const bool shows_target = plot.target && *plot.target <= 4 * max->y;
  const Axis x(max->x, kLeft, kRight);
  const Axis y(std::max(max->y, shows_target ? *plot.target : 0), kBottom, kTop);
  std::string svg = DrawAxes(x, y);
  std::string legend;
  for (size_t i = 0; i < plot.series.size(); ++i) {
    const Series& series = plot.series[i];
    if (series.points.empty()) continue;
    svg += DrawSeries(series, i, x, y);
    if (series.name.empty()) continue;
    legend += fmt::format(R"( <span class="c{}">● {}</span>)", i, EscapeHtml(series.name));
  }
  if (shows_target) {
    svg += fmt::format(R"(<path class="target" d="M{} {:.1f}H{}"/>)", kLeft, y.At(*plot.target),
                       kRight);
    legend += " <span>- - target</span>";
  }
  return fmt::format(R"(<figure><figcaption><b>{0}</b>{1}</figcaption>)"
                     R"(<svg viewBox="0 0 480 270" role="img" aria-label="{0}">{2})"
                     R"(<text x="{3}" y="264" text-anchor="middle">{4}</text></svg></figure>)"
                     "\n",
                     EscapeHtml(plot.title), legend, svg, (kLeft + kRight) / 2,
                     EscapeHtml(plot.x_label));
}

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(ToAbsl(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

}  // namespace tandem::loadgen
