#include "reports/formats/nccl_tests_table.h"

#include <cmath>

#include "reports/formats/terminal.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::BandwidthCase;

std::string half_row(const BandwidthCase& half, const BandwidthUnit& unit) {
  const auto cell = [](double value, int decimals) {
    return std::isfinite(value) ? fmt::format("{:.{}f}", value, decimals) : "N/A";
  };
  const double us = half.cpu_time_s.value_or(half.time_s) * 1e6;
  return fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}",
                     cell(us, us >= 1e5   ? 0
                              : us >= 1e4 ? 1
                                          : 2),
                     cell(half.algbw_GBps * unit.per_GBps, 2),
                     cell(half.busbw_GBps * unit.per_GBps, 2), cell(half.wrong, 0));
}

}  // namespace

std::string program_name(const results::Launch& launch) {
  const std::string name = launch.sweep ? launch.sweep->collective : Text();
  const collectives::Collective* known = collectives::registry().find(name);
  if (known != nullptr && !known->nccl_tests_name.empty()) return known->nccl_tests_name + "_perf";
  return printable(name) + (known != nullptr && !known->flat_form.empty() ? " (list form)" : "");
}

std::string nccl_tests_header(const results::Launch& launch, const BandwidthUnit& unit) {
  std::string text =
      fmt::format("# overlap version {}: {}\n# Collective test starting: {}\n",
                  printable(launch.version), describe_job(launch), program_name(launch));
  if (const auto& sweep = launch.sweep) {
    const bool factor = sweep->step_factor > 1;
    text += fmt::format(
        "# nThread 1 nGpus 1 minBytes {:.0f} maxBytes {:.0f} step: {:.0f}({}) warmup iters: {} "
        "iters: {} agg "
        "iters: {:.0f} validation: {} graph: {:.0f}\n",
        +sweep->min_bytes, +sweep->max_bytes, factor ? +sweep->step_factor : +sweep->step_bytes,
        factor ? "factor" : "bytes", show(sweep->warmup), show(sweep->iterations),
        sweep->aggregated.or_else(1), show(sweep->checks), sweep->graph.or_else(0));
    if (sweep->blocking > 0) {
      text += fmt::format("# Blocking Enabled: wait after each iteration{}\n",
                          sweep->blocking == 1   ? ", then a barrier"
                          : sweep->blocking == 2 ? ", no barrier"
                                                 : "; time excludes barrier");
    }
    if (sweep->registered > 0)
      text += fmt::format("# Buffers registered: -R {}\n", show(sweep->registered));
  }
  text += "#\n# Using devices\n";
  for (const results::RankDevice& device : launch.job().devices) {
    const std::int64_t group =
        launch.groups ? launch.groups->group_of(std::llround(device.rank)) : 0;
    text += fmt::format("#  Rank {:>2} Group {:2} Pid {:>6} on {:>10} device {:2.0f} [{}] {}\n",
                        show(device.rank), group, show(device.pid), printable(device.host),
                        device.index.or_else(0),
                        device.pci.empty() ? "0000:00:00" : printable(device.pci.substr(0, 10)),
                        printable(device.name));
  }
  const results::Sweep sweep = launch.sweep.value_or(results::Sweep());
  const std::string half =
      fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}", sweep.cpu_times == true ? "cputime" : "time",
                  "algbw", "busbw", "#wrong");
  const std::string units = fmt::format("  {:>7} {:>7} {:>7}  {:>6}", "(us)", "(" + unit.name + ")",
                                        "(" + unit.name + ")", "");
  text += fmt::format("#\n#{:>74}{:>31}\n", "out-of-place", "in-place");
  text += fmt::format("#{:>11}  {:>12}  {:>8}  {:>6}  {:>6}{}{}{}\n", "size", "count", "type",
                      "redop", "root", half, half,
                      sweep.timestamps == true ? fmt::format("{:>21}", "timestamp") : "");
  return text + fmt::format("#{:>11}  {:>12}  {:>8}  {:>6}  {:>6}{}{}\n", "(B)", "(elements)", "",
                            "", "", units, units);
}

std::string nccl_tests_row(const BandwidthCase& out_of_place, const BandwidthCase& in_place,
                           const BandwidthUnit& unit) {
  const BandwidthCase& row = out_of_place.bytes.known() ? out_of_place : in_place;
  return fmt::format("{:12.0f}  {:12.0f}  {:>8}  {:>6}  {:6.0f}{}{}{}\n", +row.bytes, +row.count,
                     nccl_tests_name(parse_dtype(row.dtype)),
                     row.op.empty() ? "none" : printable(row.op), row.root.or_else(-1),
                     half_row(out_of_place, unit), half_row(in_place, unit),
                     in_place.timestamp ? "  " + printable(*in_place.timestamp) : "");
}

std::string to_nccl_tests(const results::Launch& launch, const Report& report,
                          const std::vector<Line>& closing, const BandwidthUnit& unit) {
  std::string text = nccl_tests_header(launch, unit);
  const auto halves = launch.cases_as<BandwidthCase>();
  for (std::size_t i = 0; i < halves.size(); i += 2)
    text +=
        nccl_tests_row(halves[i], i + 1 < halves.size() ? halves[i + 1] : BandwidthCase(), unit);
  const results::BandwidthTotals totals = results::totals_of(launch);
  // As with nccl-tests, a run that was cut off has no closing figures for a script to mistake.
  if (!halves.empty() && (launch.complete || totals.wrong_cases > 0)) {
    text += fmt::format(
        "# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}{}\n#\n# Collective test "
        "concluded: {}\n",
        totals.wrong_cases, totals.wrong_cases > 0 ? "FAILED" : "OK",
        totals.average_GBps * unit.per_GBps,
        !totals.fast_enough   ? ""
        : *totals.fast_enough ? " OK"
                              : " FAILED",
        program_name(launch));
  }
  const std::string answer = to_terminal(report.warnings) + printable(report.headline) + '\n' +
                             to_terminal(report.answer) + to_terminal(closing);
  for (const std::string& line : split(answer, '\n'))
    text += line.empty() ? "" : "# " + line + "\n";
  return text;
}

}  // namespace overlap::reports
