#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "reports/analyze_view.h"
#include "reports/generic_view.h"
#include "reports/history.h"
#include "reports/hosts.h"
#include "reports/overlap_words.h"
#include "support/statistics.h"
#include "support/text.h"
#include "traces/file_analysis.h"

namespace overlap::reports {
namespace {

constexpr std::size_t kMostTimelineRanks = 4;
constexpr std::size_t kMostDetailedCases = 4;

double ms_of(const Json& object, std::string_view key) {
  return number_at(object, key).value_or(NAN) * 1e3;
}

std::vector<std::string> run_answer(const Json& cases, const CaseLabels& labels) {
  std::vector<std::size_t> known;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (number_at(cases[i], "hidden_share")) known.push_back(i);
  }
  if (known.empty())
    return {cases.empty() ? "Nothing was measured."
                          : "The noise is too large to say how much is hidden."};
  const auto share = [&](std::size_t i) { return number_at(cases[i], "hidden_share"); };
  if (cases.size() > 1) {
    const auto [least, most] = std::minmax_element(
        known.begin(), known.end(), [&](auto a, auto b) { return share(a) < share(b); });
    std::vector<std::string> answer{
        fmt::format("Between {} and {} of communication is hidden behind compute.",
                    format_share(share(*least)), format_share(share(*most))),
        fmt::format("Most for {}; least for {}.", labels[*most], labels[*least])};
    if (known.size() < cases.size())
      answer.push_back(fmt::format("In {}, the noise is too large to say.",
                                   plural(cases.size() - known.size(), "case")));
    if (share(*least) < 0)
      answer.emplace_back("Below zero, running together is slower than one after the other.");
    return answer;
  }
  const Json& result = cases[0];
  const std::string interval = share_interval(result, "hidden_share_interval");
  const auto seconds = [&](const char* key) { return format_seconds(number_at(result, key)); };
  return {fmt::format("{} of communication is hidden behind compute{}.", format_share(share(0)),
                      interval.empty() ? "" : " (" + interval + ")"),
          fmt::format("{}: compute alone takes {}, the collective alone {}, and both together {}, "
                      "so {} is exposed.",
                      labels[0], seconds("compute_s"), seconds("comm_s"), seconds("both_s"),
                      seconds("exposed_s"))};
}

Section load_section(const Json& document, const BandwidthUnit& unit) {
  const Json& cases = field(document, "cases");
  const CaseLabels names = case_labels(document, "bytes");
  LineChart chart{"Bus bandwidth against size, alone and under load",
                  {"message size", Axis::Scale::bytes},
                  {"busbw (" + unit.name + ")"}};
  std::map<std::string, std::size_t> series_of;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto [entry, added] = series_of.try_emplace(names[i], chart.series.size());
    if (added)
      chart.series.insert(
          chart.series.end(),
          {{names[i] + ", alone"}, {.name = names[i] + ", under load", .dashed = true}});
    std::size_t series = entry->second;
    for (const char* key : {"busbw_GBps", "busbw_under_load_GBps"}) {
      chart.series[series++].points.push_back(
          {number_at(cases[i], "bytes").value_or(0),
           number_at(cases[i], key).value_or(NAN) * unit.per_GBps});
    }
  }
  return {.title = "Bandwidth", .charts = {std::move(chart)}};
}

Section hidden_section(const Json& cases, const CaseLabels& labels, const BandwidthUnit& unit) {
  BarChart chart{"Hidden against exposed time",
                 "case",
                 "time",
                 "ms",
                 {"hidden", "exposed: compute had ended", "", "exposed: compute ran slower"}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Json& result = cases[i];
    const double hidden = number_at(result, "hidden_share").value_or(NAN) * ms_of(result, "comm_s");
    chart.bars.push_back(
        {labels[i], {hidden, ms_of(result, "uncovered_s"), 0, ms_of(result, "interference_s")}});
  }
  return {.title = "Overlap",
          .table = table_of(
              cases,
              {"collective", "bytes", "dtype", "compute_s", "comm_s", "both_s", "hidden_share",
               "exposed_s", "busbw_GBps", "busbw_under_load_GBps", "wrong"},
              unit),
          .charts = {std::move(chart)}};
}

/// Empty where the traces are gone.
TimelineChart traced_timeline(const Json& result, const std::filesystem::path& folder,
                              const std::string& label) {
  TimelineChart chart{label + ": one traced iteration"};
  std::optional<double> origin_ns;
  const Json& names = field(result, "traces");
  const auto slowest = number_at(field(result, "slowest_rank"), "rank");
  for (std::size_t i = 0; names.is_array() && i < names.size(); ++i) {
    if (!names[i].is_string() || (i >= kMostTimelineRanks && slowest != i)) continue;
    const std::filesystem::path path = folder / names[i].get<std::string>();
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) continue;
    try {
      const traces::Timeline timeline = traces::read_trace(file_source(path)).timeline;
      const traces::Activity activity(timeline);
      const Json strip =
          traces::strip_json(timeline, activity, traces::find_steps(timeline, activity));
      if (strip.is_object())
        chart.tracks.push_back(
            timeline_track(strip, fmt::format("rank {}", timeline.rank.value_or(i)), origin_ns));
    } catch (const Error&) {
      chart.title = label + ": one traced iteration (some traces are damaged)";
    }
  }
  return chart;
}

Chart rank_times(const Json& result, const std::string& label) {
  BarChart bars{label, "rank", "time", "ms"};
  LineChart chart{label, {"rank", Axis::Scale::count}, {"time (ms)"}};
  for (const auto& [key, name] : {std::pair{"compute_s", "compute alone"},
                                  {"comm_s", "collective alone"},
                                  {"both_s", "both"}}) {
    Series& series = chart.series.emplace_back(Series{.name = name, .joined = false});
    bars.parts.emplace_back(name);
    for (const Json& rank : field(result, "ranks")) {
      const double number = number_at(rank, "rank").value_or(NAN);
      bars.bars.push_back(
          {fmt::format("{}, {}", number, name), std::vector<double>(bars.parts.size())});
      bars.bars.back().values.back() = ms_of(rank, key);
      series.points.push_back({number, ms_of(rank, key),
                               fmt::format("rank {} on {}, {}: {}", number, text_at(rank, "host"),
                                           name, format_seconds(number_at(rank, key)))});
    }
  }

  return field(result, "ranks").size() <= kMostTimelineRanks ? Chart(bars) : Chart(chart);
}

/// A collective makes every rank wait, so only compute alone tells the hosts of one launch apart.
void add_computing_hosts(View& view, const Json& result) {
  std::map<std::string, std::vector<double>> times;
  for (const Json& rank : field(result, "ranks")) {
    if (ms_of(rank, "compute_s") > 0)
      times[text_at(rank, "host")].push_back(ms_of(rank, "compute_s"));
  }
  std::vector<HostSpeed> hosts;
  hosts.reserve(times.size());
  for (const auto& [host, own] : times) hosts.push_back({host, 1 / quantile(own, 1), own.size()});
  add_hosts(view, std::move(hosts), "ranks",
            "A host's speed is that of its slowest rank, computing alone.");
}

View view_run(const Json& document, const SummaryOptions& options) {
  const Json& cases = field(document, "cases");
  const CaseLabels labels = case_labels(document);
  View view{.answer = run_answer(cases, labels)};
  if (cases.empty()) return view;
  Section timelines{"Timeline"}, ranks{"Each rank's time"};
  // The largest size of each sweep.
  const CaseLabels sweeps = case_labels(document, "bytes");
  std::map<std::string, std::size_t> largest;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    std::size_t& chosen = largest.try_emplace(sweeps[i], i).first->second;
    if (number_at(cases[i], "bytes") > number_at(cases[chosen], "bytes")) chosen = i;
  }
  for (const auto& [sweep, i] : largest) {
    if (ranks.charts.size() == kMostDetailedCases) break;
    const std::string folder =
        cases[i].contains("job") ? text_at(cases[i], "directory") : folder_of(document);
    TimelineChart timeline = traced_timeline(cases[i], folder, labels[i]);
    if (!timeline.tracks.empty()) timelines.charts.emplace_back(std::move(timeline));
    if (field(cases[i], "ranks").empty()) continue;
    ranks.charts.emplace_back(rank_times(cases[i], labels[i]));
    ranks.lines.push_back(
        fmt::format("Slowest for {}: {}", labels[i], slowest_rank_words(cases[i])));
  }
  view.sections = {load_section(document, options.unit),
                   hidden_section(cases, labels, options.unit), std::move(timelines),
                   std::move(ranks)};
  add_computing_hosts(view, cases[0]);
  return view;
}

const bool kRunView = viewers().add("run", view_run);

}  // namespace
}  // namespace overlap::reports
