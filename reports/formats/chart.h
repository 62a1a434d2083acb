#pragma once

#include <string>
#include <variant>
#include <vector>

/// Charts as plain data. `to_svg` draws them.
namespace overlap::reports {

struct Axis {
  enum class Scale {
    linear,  ///< always reaches zero
    count,   ///< likewise, marked at whole numbers
    fitted,  ///< linear, over the values' own range
    log,
    bytes,  ///< logarithmic, marked 1 KiB, 1 MiB, ...
    date,   ///< seconds of Unix time
  };
  std::string label;  ///< with its unit: "busbw (GB/s)"
  Scale scale = Scale::linear;
};

struct Point {
  double x = 0;
  double y = 0;
  std::string tooltip;  ///< if empty, the series and both values
  double low = 0;       ///< an error bar, where these differ
  double high = 0;
};

struct Series {
  std::string name;
  std::vector<Point> points;  ///< in any order; one that its axes cannot show is left out
  bool joined = true;         ///< false for a scatter
  bool dashed = false;
};

/// Beyond these a chart shows its first series, and the outline of each.
inline constexpr std::size_t kMostSeries = 64;
inline constexpr std::size_t kMostPoints = 2048;

/// Lines or scatters.
struct LineChart {
  std::string title;
  Axis x, y;
  std::vector<Series> series;
  std::vector<double> guides;  ///< values of y to mark with a rule
};

struct Bar {
  std::string label;
  std::vector<double> values;  ///< one per part, stacked; negative ones go the other way
};

/// A few bars lie flat, with their labels; hundreds stand side by side.
struct BarChart {
  std::string title;
  std::string category;  ///< what a bar is: "rank"
  std::string quantity;  ///< the value axis's label, without the unit
  std::string unit;
  std::vector<std::string> parts;
  std::vector<Bar> bars;
};

/// How busy each rank's compute and communication were, moment by moment.
struct TimelineChart {
  struct Track {
    std::string label;
    double start_s = 0;
    double span_s = 0;
    std::vector<double> compute, comm;  ///< percent of each of equal bins
  };
  std::string title;
  std::vector<Track> tracks;
};

/// Hosts against hosts. A cell is drawn on both sides of the diagonal.
struct HeatMap {
  enum class Shade { ok, faster, slower, slow, very_slow, failed, missing };
  struct Cell {
    std::size_t row, column;
    Shade shade;
    std::string text;  ///< a few letters, shown where cells are large
    std::string tooltip;
  };
  std::string title;
  std::vector<std::string> names;
  std::vector<std::size_t> notable;  ///< named first, where there is no room for all
  std::vector<std::string> legend;   ///< by Shade
  std::vector<Cell> cells;
};

using Chart = std::variant<LineChart, BarChart, TimelineChart, HeatMap>;

/// A whole SVG document, which follows the viewer's light or dark scheme. It can be saved as a file
/// or stand inside a page.
std::string to_svg(const Chart& chart);

}  // namespace overlap::reports
