#include "reports/formats/table.h"

#include <algorithm>
#include <utility>

#include "support/text.h"

namespace overlap::reports {
namespace {

std::size_t code_points(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

std::size_t kept_at_top(std::size_t most) { return most * 2 / 3; }

}  // namespace

void Table::make_rows(std::size_t count,
                      const std::function<std::vector<std::string>(std::size_t)>& row) {
  unmade = count - std::min(count, kMostShownRows);
  for (std::size_t i = 0; i < count - unmade; ++i)
    rows.push_back(row(i < kept_at_top(kMostShownRows) ? i : i + unmade));
}

Table abridged(Table table, std::size_t most) {
  if (table.rows.size() <= most && table.unmade == 0) return table;
  const std::size_t left_out = table.rows.size() - most + 1;
  const auto gap = table.rows.begin() + kept_at_top(most);
  *gap = {fmt::format("({} more)", left_out + std::exchange(table.unmade, 0))};
  table.rows.erase(gap + 1, gap + left_out);
  return table;
}

std::string to_terminal(const Table& table) {
  std::vector<std::vector<std::string>> lines(1);
  for (const Table::Column& column : table.columns) lines[0].push_back(column.heading);
  if (join(lines[0], "").empty()) lines.clear();
  lines.insert(lines.end(), table.rows.begin(), table.rows.end());

  std::vector<std::size_t> widths(table.columns.size());
  for (auto& cells : lines) {
    cells.resize(widths.size());
    for (std::size_t i = 0; i < cells.size(); ++i) {
      cells[i] = printable(cells[i]);
      widths[i] = std::max(widths[i], code_points(cells[i]));
    }
  }
  std::string text;
  for (auto& cells : lines) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::size_t at = table.columns[i].align == Table::Align::left ? cells[i].size() : 0;
      cells[i].insert(at, widths[i] - code_points(cells[i]), ' ');
    }
    const std::string line = join(cells, "  ");
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace overlap::reports
