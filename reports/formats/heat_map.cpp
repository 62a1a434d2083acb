#include <algorithm>
#include <map>
#include <set>

#include "reports/formats/canvas.h"

namespace overlap::reports {
namespace {

using Shade = HeatMap::Shade;

constexpr std::size_t kMostTooltips = 1500;
constexpr std::size_t kLongestName = 24;
constexpr double kLineHeight = 13;

struct Grid {
  double left, top, pitch;
  double x(double column) const { return left + pitch * column; }
  double y(double row) const { return top + pitch * row; }
};

/// The notable ones, then as many others as have room.
std::map<std::size_t, bool> names_to_show(const HeatMap& map, double pitch) {
  const auto room = static_cast<std::size_t>(std::ceil(kLineHeight / pitch));
  std::map<std::size_t, bool> shown;
  const auto offer = [&](std::size_t at, bool notable) {
    const auto next = shown.lower_bound(at + 1 > room ? at + 1 - room : 0);
    if (next == shown.end() || next->first >= at + room) shown[at] = notable;
  };
  for (const std::size_t at : map.notable) offer(at, true);
  for (std::size_t at = 0; at < map.names.size(); at += room == 1 ? 1 : 2 * room) offer(at, false);
  return shown;
}

/// Each run of like cells in a row is one piece of its shade's area.
void draw_runs(Canvas& canvas, const Grid& grid, const std::vector<const HeatMap::Cell*>& cells) {
  std::set<std::tuple<Shade, std::size_t, std::size_t>> all;
  for (const HeatMap::Cell* cell : cells)
    all.insert({{cell->shade, cell->row, cell->column}, {cell->shade, cell->column, cell->row}});
  std::map<Shade, std::string> outlines;
  for (auto at = all.begin(); at != all.end();) {
    const auto [shade, row, column] = *at;
    std::size_t length = 0;
    for (; at != all.end() && *at == std::tuple(shade, row, column + length); ++at) ++length;
    outlines[shade] +=
        fmt::format("M{:.1f} {:.1f}H{:.1f}V{:.1f}H{:.1f}z", grid.x(column), grid.y(row),
                    grid.x(column + length), grid.y(row + 1), grid.x(column));
  }
  for (const auto& [shade, outline] : outlines)
    canvas.area(static_cast<std::size_t>(shade), outline);
}

void draw_cell(Canvas& canvas, const Grid& grid, const HeatMap::Cell& cell, bool bad) {
  // One bad link among thousands must still show.
  const double inset = bad && grid.pitch < 7 ? (grid.pitch - 7) / 2 : grid.pitch > 8 ? 0.5 : 0;
  for (const auto& [row, column] :
       std::set{std::pair(cell.row, cell.column), std::pair(cell.column, cell.row)}) {
    canvas.box(static_cast<std::size_t>(cell.shade), grid.x(column) + inset, grid.y(row) + inset,
               grid.x(column + 1) - inset, grid.y(row + 1) - inset, cell.tooltip);
    if (grid.pitch >= 6 + kLetterWidth * 5)
      canvas.text(grid.x(column + 0.5), grid.y(row + 0.5) + 4, cell.text, "middle",
                  bad ? R"( class="cell hot")" : R"( class="cell")");
  }
}

}  // namespace

std::string draw(const HeatMap& map) {
  std::vector<const HeatMap::Cell*> cells;
  std::vector<std::string> used(map.legend.size());
  for (const HeatMap::Cell& cell : map.cells) {
    cells.push_back(&cell);
    used.at(static_cast<std::size_t>(cell.shade)) =
        map.legend[static_cast<std::size_t>(cell.shade)];
  }
  Canvas canvas(map.title, /*shades=*/true);
  canvas.legend(used);
  std::size_t letters = 2;
  for (const std::string& name : map.names)
    letters = std::max(letters, std::min(name.size(), kLongestName));
  const double margin = 20 + (kLetterWidth + 0.8) * letters;
  const std::size_t count = map.names.size();
  const Grid grid{margin, canvas.top + margin - 20, std::min(56.0, (kRight - margin) / count)};
  for (const auto& [at, notable] : names_to_show(map, grid.pitch)) {
    const std::string name = shortened(map.names[at], kLongestName),
                      style = notable ? R"( class="strong")" : "";
    canvas.text(grid.left - 6, grid.y(at + 0.5) + 4, name, "end", style);
    canvas.text(6 - grid.top, grid.x(at + 0.5) + 4, name, "start",
                style + R"x( transform="rotate(-90)")x");
  }
  for (const std::size_t edge : {std::size_t{0}, count}) {
    canvas.rule(grid.x(edge), grid.y(0), grid.x(edge), grid.y(count));
    canvas.rule(grid.x(0), grid.y(edge), grid.x(count), grid.y(edge));
  }
  // The worst come last, and they are the ones with tooltips.
  std::ranges::stable_sort(cells, {}, &HeatMap::Cell::shade);
  auto detailed = cells.begin();
  const auto bad = std::ranges::lower_bound(cells, Shade::slower, {}, &HeatMap::Cell::shade);
  if (cells.size() > kMostTooltips) detailed = std::max(bad, cells.end() - kMostTooltips);
  draw_runs(canvas, grid, {cells.begin(), detailed});
  for (auto cell = detailed; cell != cells.end(); ++cell)
    draw_cell(canvas, grid, **cell, cell >= bad);
  return canvas.finish(grid.y(count) - 32);
}

}  // namespace overlap::reports
