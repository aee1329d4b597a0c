// Draws plots as inline SVG. The page's style sheet gives them their look.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::loadgen {

struct Point {
  double x = 0;
  double y = 0;
};

struct Series {
  enum class Marks { kDots, kLine, kBoth };

  std::string name;
  Marks marks = Marks::kDots;
  // Coordinates must not be negative.
  std::vector<Point> points;
};

struct Plot {
  // The title also serves as the label of the vertical axis.
  std::string title;
  std::string x_label;
  // There are at most three series, each in its own colour.
  std::vector<Series> series;
  // The target is drawn as a horizontal line.
  std::optional<double> target;
};

// Returns a <figure> element, or "" if the plot has no points. Dots that others would cover are
// left out.
std::string DrawPlot(const Plot& plot);

std::string EscapeHtml(std::string_view text);

}  // namespace tandem::loadgen
