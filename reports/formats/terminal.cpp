#include "reports/formats/terminal.h"

#include <utility>
#include "support/text.h"

namespace overlap::reports {

std::string to_terminal(const std::vector<Line>& lines) {
  constexpr std::size_t width = 100;
  std::size_t indent = 13;
  for (const Line& line : lines)
    indent = std::max(indent, std::min<std::size_t>(line.label.size() + 1, 36));
  std::string text;
  for (const Line& line : lines) {
    if (line.label.empty()) {
      text += printable(line.text) + '\n';
      continue;
    }
    std::string row = fmt::format("{:<{}}", printable(line.label), indent);
    for (const std::string& word : split(printable(line.text), ' ')) {
      if (row.size() > indent && row.size() + 1 + word.size() > width)
        text += std::exchange(row, std::string(indent, ' ')) + '\n';
      row += ' ' + word;
    }
    text += row + '\n';
  }
  return text;
}

std::string to_terminal(const Report& report, bool verbose) {
  std::vector<std::string> blocks{to_terminal(report.warnings),
                                  printable(report.headline) + '\n' + to_terminal(report.answer),
                                  printable(report.title) + '\n'};
  std::vector<std::string> left_out;
  for (const Section& section : report.sections) {
    const std::size_t rows = verbose ? kMostShownRows : section.brief_rows;
    if (section.lines.empty() && section.table.rows.empty()) continue;
    if (!verbose && (rows == 0 || section.table.rows.size() > rows))
      left_out.push_back(printable(section.title));
    if (rows == 0) continue;
    std::string& text = blocks.emplace_back();
    if (!section.title.empty()) text += printable(section.title) + '\n';
    if (!section.table.rows.empty()) text += to_terminal(abridged(section.table, rows));
    text += to_terminal(section.lines);
  }
  if (!left_out.empty())
    blocks.push_back(
        to_terminal(std::vector<Line>{{"--verbose", "shows in full: " + join(left_out, "; ")}}));
  std::erase(blocks, "");
  return join(blocks, "\n");
}

}  // namespace overlap::reports
