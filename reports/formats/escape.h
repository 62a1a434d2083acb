#pragma once

#include <string>
#include <string_view>

/// Text from outside stays text in each format.
namespace overlap::reports {

/// For HTML and SVG, in content or in a quoted attribute.
std::string escape_markup(std::string_view text);
/// For one line or table cell.
std::string escape_markdown(std::string_view text);
/// A whole field. What a spreadsheet would take for a formula gets an apostrophe first.
std::string escape_csv(std::string_view text);

}  // namespace overlap::reports
