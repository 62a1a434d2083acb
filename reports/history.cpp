#include "reports/history.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "reports/formats/ticks.h"
#include "results/bandwidth_case.h"
#include "results/document.h"
#include "results/folding.h"
#include "results/gate/columns.h"
#include "support/encoding.h"
#include "support/input_files.h"
#include "support/outline.h"
#include "support/statistics.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::Cells;
using results::Launch;

constexpr std::size_t kMostTrends = 8;

constexpr std::size_t kMostPooledCases = 4096;

/// A sweep's cases.
using SweepCases = std::map<results::Column, Cells>;

std::pair<const Launch*, const Json*> median_case(const Cells& cells) {
  if (cells.timed.empty()) return {cells.launch, cells.result};
  const auto& [run, sample] = cells.timed[cells.timed.size() / 2];
  return {run->launch, sample->result};
}

/// The slow or failed hosts, links and groups, with those that have since recovered.
class KnownFaults {
 public:
  explicit KnownFaults(const results::Health& health) {
    using results::RemarkKind;
    const auto is_bad = [](const results::HealthEntry& entry) {
      return entry.verdict == results::State::slow || entry.verdict == results::State::failed;
    };
    for (const results::HostHealth& host : health.hosts) {
      if (is_bad(host)) add({host.host});
    }
    for (const results::LinkHealth& link : health.links) {
      if (is_bad(link)) add(link.hosts);
    }
    for (const results::GroupHealth& group : health.groups) groups_.insert(group.hosts);
    for (const results::Remark& remark : health.remarks) {
      if (remark.kind == RemarkKind::slow_set || remark.kind == RemarkKind::failed_set)
        add(remark.hosts);
      if (remark.kind != RemarkKind::recovered) continue;
      for (const std::string& host : remark.hosts) add({host});
    }
  }

  /// Whether a launch on these sorted hosts uses a faulty host or link, or leaves a faulty group.
  bool affect(const results::Hosts& hosts) const {
    for (const std::string& host : hosts) {
      const auto found = by_first_host_.find(host);
      if (found != by_first_host_.end() && std::ranges::any_of(found->second, [&](auto& set) {
            return std::ranges::includes(hosts, set);
          }))
        return true;
    }
    return std::ranges::any_of(groups_, [&](const results::Hosts& group) {
      const auto inside = std::ranges::count_if(
          hosts, [&](auto& host) { return std::ranges::binary_search(group, host); });
      return inside > 0 && inside < std::ssize(hosts);
    });
  }

 private:
  void add(const results::Hosts& set) {
    if (!set.empty()) by_first_host_[set[0]].insert(set);
  }

  std::map<std::string, std::set<results::Hosts>> by_first_host_;
  std::set<results::Hosts> groups_;
};

/// One slow host of four is in half of the pairs, so the median of all pairs can be a slow one.
/// Returns whether any launch was left out. A case that no healthy launch has keeps all of its own.
bool keep_healthy_launches(std::vector<SweepCases>& sweeps, const KnownFaults& faults) {
  std::map<const results::Run*, bool> affected;
  const auto is_affected = [&](const auto& cell) {
    const auto [entry, is_new] = affected.try_emplace(cell.first);
    if (is_new) entry->second = faults.affect(cell.first->hosts);
    return entry->second;
  };
  std::size_t left_out = 0;
  for (SweepCases& sweep : sweeps) {
    for (auto& [column, cells] : sweep) {
      if (!std::ranges::all_of(cells.timed, is_affected))
        left_out += std::erase_if(cells.timed, is_affected);
    }
  }
  return left_out > 0;
}

/// All, or of very many sizes the outline of each half, which has its best and its worst.
std::vector<const Cells*> shown_cases(const SweepCases& sweep, std::size_t most) {
  std::map<results::Column, const Cells*> shown;
  for (const bool in_place : {false, true}) {
    std::vector<const SweepCases::value_type*> half;
    for (const auto& entry : sweep) {
      if (entry.first.in_place == in_place) half.push_back(&entry);
    }
    const auto place = [&](std::size_t i) {
      const auto result = read<results::BandwidthCase>(*median_case(half[i]->second).second);
      return std::pair(std::log1p(std::abs(half[i]->first.bytes)), result.busbw_GBps.or_else(0));
    };
    for (const std::size_t i : outline(half.size(), most, place))
      shown[half[i]->first] = &half[i]->second;
  }
  std::vector<const Cells*> in_order;
  in_order.reserve(shown.size());
  for (const auto& [column, cells] : shown) in_order.push_back(cells);
  return in_order;
}

/// The largest size that most launches reached: it speaks for the link.
const Cells& headline_case(const SweepCases& sweep) {
  auto best = sweep.begin();
  for (auto next = best; next != sweep.end(); ++next) {
    const std::size_t own = next->second.timed.size(), most = best->second.timed.size();
    if (next->first.bytes > best->first.bytes ? 2 * own > most : own >= 2 * most) best = next;
  }
  return best->second;
}

/// A figure's values by when they were measured. Where there are several days, the launches of a
/// day stand together, under the time of its first.
std::map<std::int64_t, std::vector<double>> by_date(const Cells& cells, bool as_rate) {
  std::map<std::int64_t, std::vector<double>> by_time, by_day;
  for (const auto& [run, sample] : cells.timed) {
    const double value = as_rate ? sample->busbw_GBps : std::exp(sample->cost);
    if (run->launch->start && std::isfinite(value)) by_time[*run->launch->start].push_back(value);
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

Section trend_section(const std::vector<SweepCases>& sweeps, const BandwidthUnit& unit) {
  Section section{"Trend"};
  std::vector<const Cells*> headlines;
  std::vector<Json> identities;
  for (std::size_t i = 0; i < std::min(sweeps.size(), kMostTrends); ++i)
    identities.push_back(headlines.emplace_back(&headline_case(sweeps[i]))->identity());
  const std::vector<std::string> labels = results::describe_cases(identities);
  const std::string& rate = headlines[0]->launch->kind->rate;
  LineChart chart{"The median launch and the range, by date",
                  {"date", Axis::Scale::date},
                  {rate.empty() ? "time (ms)" : "busbw (" + unit.name + ")"}};
  section.table.columns = {left("case"), left("from"), right("first"), left("to"), right("latest")};
  for (std::size_t i = 0; i < headlines.size(); ++i) {
    const auto dated = by_date(*headlines[i], !rate.empty());
    if (dated.size() < 2) continue;
    const auto figure = [&](double value) {
      return rate.empty() ? format_seconds(value) : unit.format(value) + " " + unit.name;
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

/// `most` is for each half of each sweep.
Json median_launch(const Launch& latest, const std::vector<SweepCases>& sweeps, std::size_t most) {
  Json document = results::without_cases(*latest.document);
  if (latest.by_pairs()) document.erase(key_of(&results::Header::sweep));
  for (const SweepCases& sweep : sweeps) {
    for (const Cells* cells : shown_cases(sweep, most)) {
      const auto [launch, median] = median_case(*cells);
      Json result = *median;
      if (cells->wrong > 0)
        result[key_of(&results::CaseValidity::wrong)] = encode(Count(cells->wrong));
      const results::Environment& job = launch->job();
      results::put(
          result,
          results::Pooled{launch->folder(), results::Environment{{}, job.backend, job.ranks},
                          launch->variant.empty() ? std::nullopt : std::optional(launch->variant)});
      results::add_case(document, std::move(result));
    }
  }
  return document;
}

}  // namespace

Report pooled_report(std::span<const Launch> launches, const results::Health& health,
                     ReportOfLaunch reporter, const Options& options) {
  constexpr std::size_t brief_rows = 24;
  const std::vector<results::Experiment> experiments = results::tabulate(launches);
  std::vector<SweepCases> sweeps;
  std::size_t cases = 0;
  for (const results::Experiment& experiment : experiments)
    cases += sweeps.emplace_back(results::columns_of(experiment)).size();
  std::erase_if(sweeps, std::mem_fn(&SweepCases::empty));
  const bool thinned = cases > kMostPooledCases && !launches[0].kind->rate.empty();
  Section trend = cases > 0 ? trend_section(sweeps, options.unit) : Section();
  const bool only_healthy = keep_healthy_launches(sweeps, KnownFaults(health));
  Json pooled = median_launch(launches.back(), sweeps,
                              thinned ? kMostPooledCases / 2 / sweeps.size() : cases);
  if (cases > 0) results::add_verdicts(pooled);
  Report report = reporter(Launch(pooled), options);
  if (cases == 0) return report;
  for (Section& section : report.sections) {
    if (section.table.rows.size() > brief_rows) section.brief_rows = 0;
  }
  if (std::ranges::any_of(experiments, [](auto& one) { return one.runs.size() > 1; })) {
    report.answer.emplace_back(
        fmt::format("Each figure is from the {} with the median time{}.",
                    launches[0].by_pairs() ? "pair" : "launch",
                    only_healthy ? ", leaving out faulty hosts and links" : ""));
  }
  if (thinned)
    report.answer.emplace_back(fmt::format(
        "Of {} cases, the fastest and slowest of each range of sizes are shown.", cases));
  report.sections.push_back(std::move(trend));
  return report;
}

Section launches_section(std::span<const Launch> launches) {
  Section section{
      "Launches",
      {},
      {{left("file"), left("of"), left("started"), left("hosts"), right("cases"), left("")}},
      {},
      9};
  // Those that failed come first, so that they survive where the table is cut.
  std::vector<const Launch*> order;
  for (const Launch& launch : launches) order.push_back(&launch);
  std::ranges::stable_sort(order, {}, &Launch::complete);
  section.table.make_rows(order.size(), [&](std::size_t i) -> std::vector<std::string> {
    const Launch& launch = *order[i];
    const bool named = launch.sweep && !launch.sweep->collective.empty();
    return {launch.file(),
            named ? std::string(launch.sweep->collective) : launch.command,
            launch.start ? format_date(*launch.start) : "",
            shortened(some_of(launch.job().hosts, 2), 200),
            std::to_string(results::count_cases(*launch.document)),
            launch.complete ? "" : "incomplete: " + shortened(launch.error, 60)};
  });
  return section;
}

}  // namespace overlap::reports
