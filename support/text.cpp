#include "support/text.h"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace overlap {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string folded(std::string_view name) {
  std::string result = lowercase(trim(name));
  std::replace(result.begin(), result.end(), '-', '_');
  return result;
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const auto first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (true) {
    const auto end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string result;
  for (const std::string& part : parts) {
    if (&part != parts.data()) result += separator;
    result += part;
  }
  return result;
}

std::string plural(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // a C1 control, in UTF-8
      result += fmt::format("\\x{:02x}", next);
      ++i;
    } else if (byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string shell_word(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=/.,:@%^").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  return "'" + join(split(text, '\''), "'\\''") + "'";
}

Error unknown_name(std::string_view what, std::string_view name,
                   const std::vector<std::string>& known) {
  const std::string typed = folded(name.substr(0, 200));
  const auto distance = [&](const std::string& other) {
    // A name that only lacks its last word, as a100 for a100-80, is nearer than any slip.
    const std::string whole = folded(other);
    return whole.starts_with(typed + "-") || whole.starts_with(typed + "_")
               ? 0
               : edit_distance(typed, whole);
  };
  auto nearest = std::min_element(known.begin(), known.end(),
                                  [&](auto& a, auto& b) { return distance(a) < distance(b); });
  // A slip changes a letter in three at most, or leaves off the end.
  const std::size_t letters = typed.size() - std::min(typed.find_first_not_of("-_"), typed.size());
  if (nearest != known.end() && distance(*nearest) > (letters + 1) / 3)
    nearest = std::ranges::find_if(
        known, [&](auto& other) { return letters > 2 && folded(other).starts_with(typed); });
  const bool near = nearest != known.end();
  return bad_input("unknown {} '{}'.{} Choose from: {}.", what, printable(name),
                   near ? fmt::format(" Did you mean {}?", *nearest) : "", join(known, ", "));
}

std::size_t choose(std::string_view what, std::string_view name,
                   const std::vector<std::string>& known) {
  for (std::size_t i = 0; i < known.size(); ++i) {
    if (folded(known[i]) == folded(name)) return i;
  }
  throw unknown_name(what, name, known);
}

}  // namespace overlap
