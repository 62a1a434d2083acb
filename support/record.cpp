#include "support/record.h"

#include <algorithm>

#include "support/encoding.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap {

std::string show(Unit unit, double value) {
  if (!std::isfinite(value)) return "n/a";
  switch (unit) {
    case Unit::seconds:
      return format_seconds(value);
    case Unit::nanoseconds:
      return format_seconds(value * 1e-9);
    case Unit::bytes:
      return format_bytes(value);
    case Unit::share:
      return format_share(value);
    case Unit::change:
      return format_change(value);
    case Unit::count:
      return fmt::format("{:.0f}", value);
    default:
      return format_number(value);
  }
}

std::vector<std::string> split_keys(std::string_view list) {
  std::vector<std::string> keys = split(list, ',');
  for (std::string& key : keys) key = std::string(trim(key));
  return keys;
}

Json encode_figure(Unit unit, long double value) {
  if (!std::isfinite(value)) return {};
  if (unit >= Unit::count && std::abs(value) < 0x1p63L && value == std::floor(value))
    return static_cast<std::int64_t>(value);
  return static_cast<double>(value);
}

long double decode_figure(Unit unit, const Json& json) {
  if (json.is_number_unsigned()) return json.get<std::uint64_t>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  // Tools also write 1 as "1".
  return unit == Unit::count && json.is_string() ? Count(whole_at({{"", json}}, "")).value : NAN;
}

void add_part(Json& object, Json part) {
  const auto blank = [](const Json& value) { return value.empty(); };
  if (std::all_of(part.begin(), part.end(), blank)) return;
  for (auto& [key, value] : part.get_ref<Json::object_t&>()) object[key] = std::move(value);
}

std::size_t decode_word(const std::vector<std::string>& names, const Json& json) {
  const std::string word = json.is_string() ? json.get<std::string>() : compact_json(json);
  for (const char* wanted : {word.c_str(), "unknown", "other"}) {
    const auto found = std::ranges::find(names, wanted);
    if (found != names.end()) return found - names.begin();
  }
  throw bad_input("'{}' is none of the words that this overlap knows there ({})",
                  printable(shortened(word, 40)), join(names, ", "));
}

}  // namespace overlap
