#include "launch/flags.h"

#include <algorithm>
#include <charconv>

#include "support/text.h"
#include "support/units.h"

namespace overlap::launch {

void Flags::add(std::string names, std::string value, std::string help, Setter set,
                Flag::Takes takes) {
  flags_.push_back(
      {std::move(names), std::move(value), std::move(help), takes, std::move(set), group});
}

void Flags::toggle(std::string names, std::string help, bool& target) {
  const auto set = [&target](const std::string&) { target = true; };
  add(std::move(names), "", std::move(help), set, Flag::Takes::nothing);
}

void Flags::text(std::string names, std::string value, std::string help, std::string& target) {
  const auto set = [&target](const std::string& given) { target = given; };
  add(std::move(names), std::move(value), std::move(help), set);
}

void Flags::texts(std::string names, std::string value, std::string help,
                  std::vector<std::string>& target) {
  const auto set = [&target](const std::string& given) { target.push_back(given); };
  add(std::move(names), std::move(value), std::move(help), set, Flag::Takes::repeated);
}

void Flags::set_aside(std::initializer_list<std::string_view> names) {
  for (Flag& flag : flags_) {
    flag.rare = flag.rare || std::ranges::any_of(names, [&](auto name) {
                  return name == flag.group || name == long_name(flag.names);
                });
  }
}

void Flags::watch(const std::function<void(const Flag&, const std::string&)>& watcher) {
  for (Flag& flag : flags_) {
    flag.set = [watcher, unwatched = flag](const std::string& value) {
      unwatched.set(value);
      watcher(unwatched, value);
    };
  }
}

std::int64_t Flags::parse_integer(const std::string& text, const std::string& flag,
                                  std::int64_t least, std::int64_t most) {
  const bool negative = text.starts_with('-');
  const std::int64_t value = negative ? -parse_size(text.substr(1), flag) : parse_size(text, flag);
  if (value < least) throw bad_input("{} must be at least {}, not {}.", flag, least, value);
  if (value > most) throw bad_input("{} must be at most {}, not {}.", flag, most, value);
  return value;
}

double Flags::parse_real(const std::string& text, const std::string& flag, double least,
                         double most) {
  const std::string_view number = trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), value);
  if (error != std::errc{} || end != number.end() || !(value >= least && value <= most)) {
    throw bad_input("{} takes a number from {} to {}, not '{}'.", flag, least, most,
                    printable(text));
  }
  return value;
}

std::string Flags::long_name(const std::string& names) {
  for (const std::string& name : split(names, ',')) {
    if (name.starts_with("--")) return name;
  }
  return names;
}

}  // namespace overlap::launch
