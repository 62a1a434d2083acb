#include "reports/history.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>

#include "reports/generic_view.h"
#include "reports/hosts.h"
#include "reports/outline.h"
#include "reports/ticks.h"
#include "results/document.h"
#include "support/encoding.h"
#include "support/input_files.h"
#include "support/statistics.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::CaseHistory;
using results::start_of;

constexpr std::size_t kMostTrends = 8;

constexpr std::size_t kMostPooledCases = 4096;

CaseHistory::Entry median_entry(const CaseHistory& history) {
  const auto timed = history.timed_entries();
  return timed.empty() ? history.entries[0] : timed[timed.size() / 2].second;
}

/// All, or of very many sizes the outline of each sweep, which has its best and its worst.
std::vector<std::size_t> shown_cases(const std::vector<CaseHistory>& histories) {
  std::vector<std::size_t> shown(histories.size());
  std::iota(shown.begin(), shown.end(), 0);
  if (shown.size() <= kMostPooledCases || histories[0].rule->rate.empty()) return shown;
  std::map<std::string, std::vector<std::size_t>> sweeps;
  for (const std::size_t i : std::exchange(shown, {})) {
    Json sweep = histories[i].identity();
    sweep.erase("bytes");
    sweeps[compact_json(sweep)].push_back(i);
  }
  for (const auto& sweep : sweeps) {
    const std::vector<std::size_t>& members = sweep.second;
    const auto place = [&](std::size_t i) {
      const CaseHistory& history = histories[members[i]];
      const Json& result = *median_entry(history).result;
      return std::pair(std::log1p(std::abs(number_at(result, "bytes").value_or(0))),
                       number_at(result, history.rule->rate).value_or(0));
    };
    for (const std::size_t i : outline(members.size(), kMostPooledCases / sweeps.size(), place))
      shown.push_back(members[i]);
  }
  std::sort(shown.begin(), shown.end());
  return shown;
}

/// Of each sweep, the largest size that most launches reached: it speaks for the link.
std::vector<const CaseHistory*> headline_cases(const std::vector<CaseHistory>& histories) {
  std::vector<const CaseHistory*> headlines;
  std::map<std::string, std::size_t> positions;
  const auto weight = [](const CaseHistory& history) {
    std::set<const Json*> launches;
    for (const auto& entry : history.entries) launches.insert(entry.launch);
    return std::pair(launches.size(), number_at(*history.entries[0].result, "bytes"));
  };
  for (const CaseHistory& history : histories) {
    Json sweep = history.identity();
    sweep.erase("bytes");
    sweep.erase("in_place");
    const auto [entry, added] = positions.try_emplace(compact_json(sweep), headlines.size());
    if (added) headlines.push_back(&history);
    const auto [launches, bytes] = weight(history);
    const auto [best_launches, best_bytes] = weight(*headlines[entry->second]);
    if (bytes > best_bytes ? 2 * launches > best_launches : launches >= 2 * best_launches)
      headlines[entry->second] = &history;
  }
  return headlines;
}

/// A figure's values by when they were measured. Where there are several days, the launches of a
/// day stand together, under the time of its first.
std::map<std::int64_t, std::vector<double>> by_date(const CaseHistory& history,
                                                    const std::string& key) {
  std::map<std::int64_t, std::vector<double>> by_time, by_day;
  for (const auto& [time, entry] : history.timed_entries()) {
    const auto date = start_of(*entry.launch);
    const auto value = number_at(*entry.result, key);
    if (date && value) by_time[*date].push_back(*value);
  }
  for (const auto& [date, values] : by_time) {
    if (by_day.empty() ||
        by_day.rbegin()->first / results::kDaySeconds != date / results::kDaySeconds)
      by_day[date] = {};
    std::vector<double>& day = by_day.rbegin()->second;
    day.insert(day.end(), values.begin(), values.end());
  }
  return by_day.size() > 1 ? by_day : by_time;
}

Section trend_section(std::vector<const CaseHistory*> headlines, const BandwidthUnit& unit) {
  Section section{"Trend"};
  headlines.resize(std::min(headlines.size(), kMostTrends));
  std::vector<Json> identities;
  identities.reserve(headlines.size());
  for (const CaseHistory* history : headlines) identities.push_back(history->identity());
  const std::vector<std::string> labels = results::describe_cases(identities);
  const std::string& rate = headlines[0]->rule->rate;
  LineChart chart{"The median launch and the range, by date",
                  {"date", Axis::Scale::date},
                  {rate.empty() ? "time (ms)" : "busbw (" + unit.name + ")"}};
  section.table.columns = {left("case"), left("from"), right("first"), left("to"), right("latest")};
  for (std::size_t i = 0; i < headlines.size(); ++i) {
    const std::string key = rate.empty() ? headlines[i]->time_key() : rate;
    const auto dated = by_date(*headlines[i], key);
    if (dated.size() < 2) continue;
    const auto figure = [&](double value) {
      return format_figure(key, value, unit) + (rate.empty() ? "" : " " + unit.name);
    };
    const double scale = rate.empty() ? 1e3 : unit.per_GBps;
    Series series{labels[i]};
    for (const auto& [date, values] : dated) {
      const auto [least, most] = std::minmax_element(values.begin(), values.end());
      std::string tooltip =
          fmt::format("{}, {}: {}", labels[i], format_date(date), figure(median(values)));
      if (values.size() > 1)
        tooltip +=
            fmt::format(" ({} launches, {} to {})", values.size(), figure(*least), figure(*most));
      series.points.push_back({static_cast<double>(date), median(values) * scale, tooltip,
                               *least * scale, *most * scale});
    }
    const auto& first = *dated.begin();
    const auto& latest = *dated.rbegin();
    section.table.rows.push_back({labels[i], format_date(first.first), figure(median(first.second)),
                                  format_date(latest.first), figure(median(latest.second))});
    chart.series.push_back(std::move(series));
  }
  if (!chart.series.empty()) section.charts.emplace_back(std::move(chart));
  return section;
}

}  // namespace

std::string folder_of(const Json& launch) {
  const std::filesystem::path source = text_at(launch, "source");
  return source.filename() == "results.json" ? (source.parent_path() / "").string()
                                             : text_at(launch, "directory");
}

Json median_launch(const std::vector<const Json*>& launches,
                   const std::vector<CaseHistory>& histories) {
  Json document = results::without_cases(*launches.back());
  document["cases"] = Json::array();
  for (const std::size_t shown : shown_cases(histories)) {
    const CaseHistory& history = histories[shown];
    const CaseHistory::Entry entry = median_entry(history);
    Json result = *entry.result;
    for (const CaseHistory::Entry& other : history.entries) {
      if (number_at(*other.result, "wrong") > number_at(result, "wrong"))
        result["wrong"] = (*other.result)["wrong"];
    }
    result["directory"] = folder_of(*entry.launch);
    const Json identity = history.identity();
    result["job"] = {{"backend", identity["backend"]}, {"ranks", identity["ranks"]}};
    document["cases"].push_back(std::move(result));
  }
  return document;
}

void add_history(View& view, const std::vector<const Json*>& launches,
                 const std::vector<CaseHistory>& histories, const SummaryOptions& options) {
  if (histories.empty()) return;
  if (std::any_of(histories.begin(), histories.end(), [](auto& history) {
        return history.entries.front().launch != history.entries.back().launch;
      })) {
    view.answer.emplace_back("Each case is shown as the launch with the median time measured it.");
  }
  if (histories.size() > kMostPooledCases && !histories[0].rule->rate.empty())
    view.answer.push_back(
        fmt::format("Of {} cases, the fastest and slowest of each range of sizes are shown.",
                    histories.size()));
  const std::vector<const CaseHistory*> headlines = headline_cases(histories);
  view.sections.push_back(trend_section(headlines, options.unit));
  add_failing_hosts(view, launches);
  add_slow_hosts(view, headlines);
}

Section launches_section(const std::vector<Json>& launches) {
  Section section{"Launches"};
  section.table.columns = {left("file"),  left("of"),     left("started"),
                           left("hosts"), right("cases"), left("")};
  for (const Json& launch : launches) {
    std::vector<std::string> hosts;
    for (const Json& host : field(field(launch, "environment"), "hosts"))
      hosts.push_back(format_figure("", host, {}));
    const auto date = start_of(launch);
    const std::string collective = text_at(field(launch, "sweep"), "collective");
    section.table.rows.push_back({text_at(launch, "source"),
                                  collective.empty() ? text_at(launch, "command") : collective,
                                  date ? format_date(*date) : "", some_of(hosts, 2),
                                  std::to_string(field(launch, "cases").size()),
                                  field(launch, "complete") == false
                                      ? "incomplete: " + shortened(text_at(launch, "error"), 60)
                                      : ""});
  }
  return section;
}

}  // namespace overlap::reports
