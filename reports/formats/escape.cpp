#include "reports/formats/escape.h"

#include <cctype>

#include "support/encoding.h"
#include "support/text.h"

namespace overlap::reports {

std::string escape_markup(std::string_view text) {
  std::string result;
  for (const char c : printable(valid_utf8(text))) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    result += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return result;
}

std::string escape_markdown(std::string_view text) {
  const std::string plain = printable(valid_utf8(text));
  const auto in_word = [&](std::size_t at) {
    return at < plain.size() && std::isalnum(static_cast<unsigned char>(plain[at])) != 0;
  };
  std::string result;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    const char c = plain[i];
    if (std::string_view("<>&").find(c) != std::string_view::npos) {
      result += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
      continue;
    }
    // Within a word, as in all_reduce, an underscore means nothing.
    const bool special = c == '_'
                             ? !(in_word(i - 1) && in_word(i + 1))
                             : std::string_view("\\`*[]|~#$@").find(c) != std::string_view::npos;
    if (special) result += '\\';
    result += c;
  }
  return result;
}

std::string escape_csv(std::string_view text) {
  std::string cell = printable(valid_utf8(text));
  if (trim(cell).substr(0, 1).find_first_of("=+-@") == 0) cell.insert(0, "'");
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace overlap::reports
