#include "reports/formats/terminal.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "support/text.h"

namespace overlap::reports {
namespace {

/// The pieces between which a line may break. A `command` is one, so that it can be pasted, and so
/// is a flag with the word after it.
std::vector<std::string> unbroken_pieces(const std::string& text) {
  std::vector<std::string> pieces;
  auto ticks_left = std::ranges::count(text, '`') / 2 * 2;
  bool goes_on = false;
  for (const std::string& word : split(text, ' ')) {
    (goes_on ? pieces.back().append(" ") : pieces.emplace_back()) += word;
    ticks_left -= std::ranges::count(word, '`');
    const bool is_flag =
        word.starts_with("--") && std::isalnum(static_cast<unsigned char>(word.back())) != 0;
    goes_on = is_flag || (ticks_left > 0 && ticks_left % 2 == 1);
  }
  return pieces;
}

}  // namespace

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
    for (const std::string& word : unbroken_pieces(printable(line.text))) {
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
