#include "reports/view.h"

#include <utility>
#include "support/text.h"

namespace overlap::reports {

Registry<Viewer>& viewers() {
  static Registry<Viewer> all("command");
  return all;
}

Table abridged(Table table, std::size_t most) {
  if (table.rows.size() <= most && table.unmade == 0) return table;
  const std::size_t left_out = table.rows.size() - most + 1;
  const auto gap = table.rows.begin() + kept_at_top(most);
  *gap = {fmt::format("({} more)", left_out + std::exchange(table.unmade, 0))};
  table.rows.erase(gap + 1, gap + left_out);
  return table;
}

std::string to_terminal(const View& view) {
  constexpr std::size_t most_rows = 240;
  std::vector<std::string> blocks(1);
  for (const std::string& line : view.answer) blocks[0] += printable(line) + '\n';
  for (const Section& section : view.sections) {
    if (section.lines.empty() && section.table.rows.empty()) continue;
    std::string& text = blocks.emplace_back();
    if (!section.title.empty()) text += printable(section.title) + '\n';
    if (!section.table.rows.empty()) text += to_terminal(abridged(section.table, most_rows));
    for (const std::string& line : section.lines) text += printable(line) + '\n';
  }
  std::erase(blocks, "");
  return join(blocks, "\n");
}

}  // namespace overlap::reports
