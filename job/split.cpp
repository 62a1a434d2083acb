#include "job/split.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "support/text.h"

namespace overlap {
namespace {

/// Negative for what is no number. As in C, a leading 0 makes it octal.
std::int64_t operand_of(std::string_view text, int base) {
  text = trim(text);
  if (text.starts_with("0x") || (base != 16 && text.starts_with("0b"))) {
    base = text[1] == 'x' ? 16 : 2;
    text.remove_prefix(2);
  } else if (base == 10 && text.starts_with('0')) {
    base = 8;
  }
  std::int64_t value = -1;
  return std::from_chars(text.begin(), text.end(), value, base).ptr == text.end() ? value : -1;
}

}  // namespace

std::vector<std::int64_t> split_ranks(int ranks, const std::string& mask,
                                      const std::string& split) {
  const bool masked = !trim(mask).empty();
  const std::string text = lowercase(trim(masked ? mask : split));
  if (text.empty()) return {};
  const std::string given =
      printable(masked ? "NCCL_TESTS_SPLIT_MASK=" + mask : "NCCL_TESTS_SPLIT=" + split);
  char operation = '&';
  std::int64_t operand = masked ? operand_of(text, 16) : -1;
  for (const auto& [word, sign] :
       {std::pair<std::string_view, char>{"and", '&'}, {"or", '|'}, {"mod", '%'}, {"div", '/'}}) {
    if (masked || (!text.starts_with(word) && text[0] != sign)) continue;
    operation = sign;
    operand = operand_of(std::string_view(text).substr(text[0] == sign ? 1 : word.size()), 10);
  }
  if (operand < (operation == '%' || operation == '/' ? 1 : 0)) {
    throw bad_input("{} cannot be read. It takes {}.", given,
                    masked ? "a hexadecimal number, such as 0x7"
                           : "AND, OR, MOD or DIV and a number, such as 'MOD 8'");
  }
  std::vector<std::int64_t> numbers;
  std::map<std::int64_t, int> sizes;
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    ++sizes[numbers.emplace_back(operation == '&'   ? rank & operand
                                 : operation == '|' ? rank | operand
                                 : operation == '%' ? rank % operand
                                                    : rank / operand)];
  }
  const auto [least, most] =
      std::ranges::minmax_element(sizes, {}, [](auto& entry) { return entry.second; });
  if (least->second != most->second) {
    throw bad_input(
        "{} makes groups of {} and of {} from the {} ranks, and one table cannot speak for both.",
        given, least->second, most->second, ranks);
  }
  return numbers;
}

}  // namespace overlap
