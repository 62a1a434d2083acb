#pragma once

#include <string>
#include <vector>

namespace overlap::reports {

/// Rows of text under headings. Every command's terminal table is one of these.
struct Table {
  enum class Align { left, right };
  struct Column {
    std::string heading;
    Align align = Align::right;
  };

  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
  /// Rows that were never made, since no format would show them. They lie after `kept_at_top`.
  std::size_t unmade = 0;
};

/// The most that any format shows.
inline constexpr std::size_t kMostShownRows = 4096;

/// How many of the `most` rows that a long table keeps are from its top.
inline std::size_t kept_at_top(std::size_t most) { return most * 2 / 3; }

inline Table::Column left(std::string heading) { return {std::move(heading), Table::Align::left}; }
inline Table::Column right(std::string heading) { return {std::move(heading)}; }

/// Aligned columns, two spaces apart. Control characters in a cell are shown, not sent. Where no
/// column has a heading there is no heading line.
std::string to_terminal(const Table& table);

}  // namespace overlap::reports
