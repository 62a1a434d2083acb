#include <algorithm>
#include <cmath>

#include "reports/formats/nccl_tests_table.h"
#include "reports/formats/terminal.h"
#include "reports/report.h"
#include "results/bandwidth_case.h"
#include "results/identity.h"
#include "support/encoding.h"
#include "support/outline.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::BandwidthCase;

/// A log may have millions of rows, so only this much is kept of each.
struct SweepPoint {
  double bytes, busbw_GBps, time_s;
  bool in_place;
};

std::vector<std::vector<SweepPoint>> points_by(const results::CaseLabels& labels,
                                               const Json& cases) {
  std::vector<std::vector<SweepPoint>> sweeps(labels.distinct.size());
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto half = read<BandwidthCase>(cases[i]);
    if (half.bytes > 0 && half.busbw_GBps.known() && half.group_size != 1)
      sweeps[labels.of_case[i]].push_back(
          {half.bytes, half.busbw_GBps, half.time_s, half.in_place});
  }
  return sweeps;
}

/// One line for both halves of a table.
std::vector<Line> peak_lines(const results::Launch& launch, const BandwidthUnit& unit) {
  constexpr std::size_t most = 12;
  const auto labels =
      results::case_labels(launch, keys_of(&BandwidthCase::bytes, &BandwidthCase::in_place));
  const auto sweeps = points_by(labels, *launch.cases);
  std::vector<Line> lines;
  for (std::size_t i = 0; i < sweeps.size(); ++i) {
    if (sweeps[i].empty()) continue;
    if (lines.size() == most) {
      lines.emplace_back(fmt::format("({} not shown)", plural(sweeps.size() - i, "more sweep")));
      break;
    }
    const SweepPoint peak = std::ranges::max(sweeps[i], {}, &SweepPoint::busbw_GBps);
    lines.emplace_back(fmt::format("{} reaches {} {} busbw, at {}{}.", labels.distinct[i],
                                   unit.format(peak.busbw_GBps), unit.name,
                                   format_bytes(peak.bytes), peak.in_place ? " in place" : ""));
  }
  return lines;
}

/// With -I, the size whose slow iterations stand furthest from its usual one.
void add_longest_tail(std::vector<Line>& lines, const results::Launch& launch) {
  std::optional<BandwidthCase> worst;
  const auto tail = [](const BandwidthCase& half) {
    return half.iteration_s->p99 / half.iteration_s->median;
  };
  for (const Json& result : *launch.cases) {
    if (!result.contains("iteration_s")) continue;
    auto half = read<BandwidthCase>(result);
    if (half.iteration_s && tail(half) > (worst ? tail(*worst) : 0)) worst = std::move(half);
  }
  if (!worst) return;
  lines.emplace_back(
      "TAIL",
      fmt::format(
          "The longest is at {}, where the 99th percentile takes {}, {:.1f} times the median.",
          show(worst->bytes), show(worst->iteration_s->p99), tail(*worst)));
}

std::vector<Chart> sweep_charts(const results::Launch& launch, const BandwidthUnit& unit) {
  const auto labels = results::case_labels(launch, keys_of(&BandwidthCase::bytes));
  const auto sweeps = points_by(labels, *launch.cases);
  LineChart rates{"Bus bandwidth against size",
                  {"message size", Axis::Scale::bytes},
                  {"busbw (" + unit.name + ")"}};
  LineChart times{"Time against size", rates.x, {"time (us)", Axis::Scale::log}};
  for (std::size_t i = 0; i < sweeps.size(); ++i) {
    const std::vector<SweepPoint>& sweep = sweeps[i];
    const std::string& name = labels.distinct[i];
    if (sweep.empty()) continue;
    rates.series.push_back({.name = name, .dashed = name.ends_with("in place")});
    times.series.push_back(rates.series.back());
    if (rates.series.size() > kMostSeries) continue;
    const auto place = [&](std::size_t at) {
      return std::pair(std::log(sweep[at].bytes), sweep[at].busbw_GBps);
    };
    for (const std::size_t at : outline(sweep.size(), kMostPoints / sweeps.size(), place)) {
      const auto [bytes, busbw, time, in_place] = sweep[at];
      const std::string tooltip = fmt::format("{}, {}: {} {} busbw, {}", name, format_bytes(bytes),
                                              unit.format(busbw), unit.name, format_seconds(time));
      rates.series.back().points.push_back({bytes, busbw * unit.per_GBps, tooltip});
      times.series.back().points.push_back({bytes, time * 1e6, tooltip});
    }
  }
  return {std::move(rates), std::move(times)};
}

Report report_bandwidth(const results::Launch& launch, const Options& options) {
  const BandwidthUnit& unit = options.unit;
  Report report{"No bandwidth was measured.", peak_lines(launch, unit)};
  if (!report.answer.empty()) {
    report.headline = report.answer[0].text;
    report.answer.erase(report.answer.begin());
  }
  const auto alone = [](const Json& half) { return read<BandwidthCase>(half).group_size == 1; };
  if (!launch.cases->empty() && std::all_of(launch.cases->begin(), launch.cases->end(), alone)) {
    const auto halves = launch.cases_as<BandwidthCase>();
    const auto best =
        std::ranges::max(halves, {}, [](auto& half) { return half.algbw_GBps.or_else(0); });
    report = {launch.job().ranks > 1 ? "Each group has one rank, so nothing was communicated."
                                     : "This job has one rank, so nothing was communicated.",
              {fmt::format("busbw is 0 by definition. algbw, up to {} {}, is that of a copy within "
                           "one GPU, or of no work at all.",
                           unit.format(best.algbw_GBps), unit.name),
               "Start a rank per GPU, under mpirun or srun, or with -g."}};
  }
  if (const auto wanted = launch.sweep ? launch.sweep->wanted_GBps : std::nullopt;
      wanted && results::totals_of(launch).fast_enough == false) {
    report.answer.emplace_back(
        "TOO SLOW", fmt::format("The average is under 0.9 of NCCL_TESTS_MIN_BW, which is {} {}.",
                                unit.format(*wanted), unit.name));
  }
  add_longest_tail(report.answer, launch);
  Table table{{left("collective"), right("ranks"), left("dtype"), left("op"), right("size"),
               left("in place"), right("time"), right("p99"), right("algbw " + unit.name),
               right("busbw " + unit.name), right("wrong"), right("max error"), left("setup")}};
  table.make_rows(launch.cases->size(), [&](std::size_t i) -> std::vector<std::string> {
    const auto half = read<BandwidthCase>((*launch.cases)[i]);
    return {half.collective,
            show(half.group_size),
            half.dtype,
            half.op,
            show(half.bytes),
            half.in_place ? "yes" : "no",
            show(half.time_s),
            half.iteration_s ? show(half.iteration_s->p99) : "",
            unit.format(half.algbw_GBps),
            unit.format(half.busbw_GBps),
            show(half.wrong),
            half.max_error ? fmt::format("{:.3g}", +*half.max_error) : "",
            shortened(read<results::Pooled>((*launch.cases)[i]).setup.value_or(""), 80)};
  });
  report.sections.push_back({"Bandwidth", sweep_charts(launch, unit), std::move(table)});
  return report;
}

/// Scripts that were written for nccl-tests read this.
std::string summarize_sweep(const results::Launch& launch, const Report& report,
                            const std::vector<Line>& files, const Options& options) {
  return launch.by_pairs() ? to_terminal(report, options.verbose) + to_terminal(files)
                           : to_nccl_tests(launch, report, files, options.unit);
}

const bool kBandwidthReport = reporters().add("bandwidth", {report_bandwidth, summarize_sweep});

}  // namespace
}  // namespace overlap::reports
