#include "results/logs/nccl_tests_columns.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <utility>

#include "support/error.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::results {
namespace {

bool is_type_name(const std::string& word) {
  constexpr std::array starts{"int",  "uint",   "float", "bfloat", "bf16",
                              "half", "double", "char",  "f8",     "fp"};
  return std::any_of(starts.begin(), starts.end(),
                     [&](auto* start) { return word.starts_with(start); });
}

bool is_check_column(const std::string& name) {
  return name == "#wrong" || name == "error" || name == "res";
}

}  // namespace

std::optional<NcclTestsColumns> NcclTestsColumns::from_header(const Words& words,
                                                              const Words& above) {
  const auto halves = std::count(words.begin(), words.end(), "busbw");
  if (halves != 1 && halves != 2) return std::nullopt;
  const auto oldest = after_phrase(words, "bytes N type");
  auto first = oldest ? oldest : after_phrase(words, "size count type");
  NcclTestsColumns columns;
  columns.has_type_ = first.has_value();
  if (!first) first = after_phrase(words, "size count");
  if (!first) return std::nullopt;
  columns.oldest_ = oldest.has_value();
  if (oldest) columns.seconds_ = 1e-3;
  for (auto name = words.begin() + *first; name != words.end(); ++name) {
    if (*name == "redop" || *name == "op") {
      columns.has_op_ = true;
    } else if (*name == "root") {
      columns.has_root_ = true;
    } else {
      columns.figures_.push_back(*name);
    }
  }
  Words& figures = columns.figures_;
  while (!figures.empty() && figures.back() != "busbw" && !is_check_column(figures.back()) &&
         !figures.back().starts_with("i_")) {
    figures.pop_back();
  }
  for (const char* needed : {"algbw", "busbw"}) {
    if (std::count(figures.begin(), figures.end(), needed) != halves) return std::nullopt;
  }
  for (const std::string& word : above) {
    if (word == "out-of-place" || word == "in-place")
      columns.in_place_.push_back(word == "in-place");
  }
  if (std::ssize(columns.in_place_) != halves) {
    // The one table with a single, unmarked half is the first broadcast's, which was in place.
    columns.in_place_ = halves == 2 ? std::vector{false, true} : std::vector{columns.oldest_};
  }
  return columns;
}

bool NcclTestsColumns::read_units(const Words& words) {
  static const std::map<std::string, double> times{
      {"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}};
  static const std::map<std::string, double> rates{{"GB/s", 1},           {"MB/s", 1e-3},
                                                   {"GiB/s", kGiB / 1e9}, {"Gb/s", 0.125},
                                                   {"Gbit/s", 0.125},     {"bit/s", 0.125e-9}};
  const auto first = after_phrase(words, "(elements)");
  if (!first) return false;
  bool has_time = false;
  for (auto word = words.begin() + *first; word != words.end(); ++word) {
    if (word->size() < 3 || word->front() != '(' || word->back() != ')') continue;
    const std::string unit = word->substr(1, word->size() - 2);
    if (rates.contains(unit)) {
      gigabytes_ = rates.at(unit);
      break;
    }
    if (!times.contains(unit))
      throw bad_input("the unit {} is not one that overlap knows", printable(*word));
    if (!std::exchange(has_time, true)) seconds_ = times.at(unit);
  }
  return true;
}

Words NcclTestsColumns::row_within(const Words& words) const {
  for (std::size_t i = 2; i < words.size(); ++i) {
    if (whole_number(words[i - 1]).value_or(-1) < 0) continue;
    if (!(has_type_ ? is_type_name(words[i]) : is_value(words[i]))) continue;
    Words row(words.begin() + i - 2, words.end());
    row[0].erase(0, row[0].find_last_of(":>]|") + 1);
    if (whole_number(row[0]).value_or(-1) >= 0) return row;
  }
  return {};
}

bool NcclTestsColumns::is_value(const std::string& word) {
  return word == "N/A" || word == kBlankHalf || printed_number(word.substr(0, word.find('*')));
}

bool NcclTestsColumns::read_value(const std::string& column, std::string word,
                                  NcclTestsRun::Half& half) const {
  // rccl-tests stars an error that is beyond its bound.
  const bool starred = is_check_column(column) && word.ends_with('*');
  if (starred) word.pop_back();
  const auto number = printed_number(word);
  const auto scaled = [&](double unit) {
    return NcclTestsRun::Printed{number->value * unit, number->step * unit};
  };
  if (is_check_column(column)) {
    half.checked = word != "N/A";
    if (number) (column == "#wrong" ? half.wrong : half.max_error) = number->value;
    const bool unbounded = word == "inf" || word.ends_with("nan");
    if ((starred || unbounded) && !half.wrong) half.wrong = 1;
    return number || unbounded || !half.checked;
  }
  if (number && (column == "i_min" || column == "i_max" || column == "i_p99")) {
    if (!half.each) half.each = std::make_shared<IterationTimes>();
    IterationTimes& each = *half.each;
    (column == "i_min"   ? each.min
     : column == "i_max" ? each.max
                         : each.p99) = number->value * seconds_;
    return true;
  }
  if (column != "time" && column != "algbw" && column != "busbw") return is_value(word);
  if (!number) return false;
  if (column == "time") {
    half.time_s = scaled(seconds_);
  } else {
    (column == "algbw" ? half.algbw : half.busbw) = scaled(gigabytes_);
  }
  return true;
}

std::optional<NcclTestsRun::Row> NcclTestsColumns::read_row(const Words& words) const {
  NcclTestsRun::Row row{whole_number(words[0]).value_or(0), whole_number(words[1]).value_or(0),
                        has_type_ ? words[2] : ""};
  std::size_t at = has_type_ ? 3 : 2;
  // Some versions leave the operation blank.
  if (has_op_ && at < words.size() && std::isalpha(static_cast<unsigned char>(words[at][0])) != 0) {
    row.op = words[at++];
  }
  if (has_root_) {
    const auto root = at < words.size() ? whole_number(words[at++]) : std::nullopt;
    if (!root || *root > kGiB) return std::nullopt;
    row.root = static_cast<int>(*root);
  }
  const bool skips_first = at < words.size() && words[at] == kBlankHalf;
  at += skips_first ? 1 : 0;
  const std::size_t first = skips_first ? in_place_.size() - 1 : 0;
  const std::size_t halves = skips_first || !has_type_ ? 1 : in_place_.size();
  const std::size_t figures = figures_.size() * halves / in_place_.size();
  if (words.size() < at + figures) return std::nullopt;
  for (std::size_t half = 0; half < halves; ++half) row.halves.push_back({in_place_[first + half]});
  for (auto column = figures_.begin(); column != figures_.begin() + figures; ++column) {
    const std::size_t half =
        std::min<std::size_t>(std::count(figures_.begin(), column, *column), halves - 1);
    if (!read_value(*column, words[at++], row.halves[half])) return std::nullopt;
  }
  return row;
}

}  // namespace overlap::results
