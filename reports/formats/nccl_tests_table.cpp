#include "reports/formats/nccl_tests_table.h"

#include <cmath>

#include "reports/formats/terminal.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::BandwidthCase;

std::string table_cell(double value, int decimals) {
  return std::isfinite(value) ? fmt::format("{:.{}f}", value, decimals) : "N/A";
}

std::string microseconds_cell(double seconds) {
  const double us = seconds * 1e6;
  return table_cell(us, us >= 1e5 ? 0 : us >= 1e4 ? 1 : 2);
}

std::string half_row(const BandwidthCase& half, const BandwidthUnit& unit) {
  const std::string usual = fmt::format(
      "  {:>7}  {:>6}  {:>6}  {:>6}", microseconds_cell(half.cpu_time_s.value_or(half.time_s)),
      table_cell(half.algbw_GBps * unit.per_GBps, 2),
      table_cell(half.busbw_GBps * unit.per_GBps, 2), table_cell(half.wrong, 0));
  const auto& each = half.iteration_s;
  if (!each) return usual;
  return fmt::format("{}  {:>7}  {:>7}  {:>7}  {:>7}", usual, microseconds_cell(each->min),
                     microseconds_cell(each->max), microseconds_cell(each->p99),
                     table_cell(100 * each->stdev / each->mean, 2));
}

/// nccl-tests prints these in the middle of the row. Here they follow it.
std::string traffic_lines(const BandwidthCase& half, const BandwidthUnit& unit) {
  if (!half.by_rank) return {};
  const std::size_t ranks = half.by_rank->size();
  std::string text =
      fmt::format("# NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY: mode={} nranks={} time_usec={:.2f}\n",
                  half.traffic.value_or("").starts_with("matrix") ? "matrix" : "generated", ranks,
                  half.time_s * 1e6);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const auto& [sent, received] = (*half.by_rank)[rank];
    const double algbw = std::max<double>(sent, received) / half.time_s / 1e9 * unit.per_GBps;
    text +=
        fmt::format("#   rank={} send_bytes={:.0f} recv_bytes={:.0f} alg_bw={:.2f} bus_bw={:.2f}\n",
                    rank, +sent, +received, algbw, algbw * (ranks - 1) / ranks);
  }
  return text;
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
    if (sweep->cta_policy.value_or(0) > 0)
      text += fmt::format("# CTA policy: -x {}\n", show(*sweep->cta_policy));
    if (const auto& skipped = sweep->skipped_iterations) {
      text += "# Per-Iteration Report: event timing; i_* uses max over process rows";
      text +=
          *skipped > 0 ? fmt::format("; summary skips first {:.0f} iterations\n", +*skipped) : "\n";
    }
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
  std::string half =
      fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}", sweep.cpu_times == true ? "cputime" : "time",
                  "algbw", "busbw", "#wrong");
  std::string units = fmt::format("  {:>7} {:>7} {:>7}  {:>6}", "(us)", "(" + unit.name + ")",
                                  "(" + unit.name + ")", "");
  if (sweep.skipped_iterations) {
    half += fmt::format("  {:>7}  {:>7}  {:>7}  {:>7}", "i_min", "i_max", "i_p99", "i_cv%");
    units += fmt::format("  {:>7}  {:>7}  {:>7}  {:>7}", "(us)", "(us)", "(us)", "(%)");
    text += fmt::format("#\n#{:>93}{:>63}\n", "out-of-place (+ per-iteration)",
                        "in-place (+ per-iteration)");
  } else {
    text += fmt::format("#\n#{:>74}{:>31}\n", "out-of-place", "in-place");
  }
  text += fmt::format("#{:>11}  {:>12}  {:>8}  {:>6}  {:>6}{}{}{}\n", "size", "count", "type",
                      "redop", "root", half, half,
                      sweep.timestamps == true ? fmt::format("{:>21}", "timestamp") : "");
  return text + fmt::format("#{:>11}  {:>12}  {:>8}  {:>6}  {:>6}{}{}\n", "(B)", "(elements)", "",
                            "", "", units, units);
}

std::string nccl_tests_row(const BandwidthCase& out_of_place, const BandwidthCase& in_place,
                           const BandwidthUnit& unit) {
  const BandwidthCase& row = out_of_place.bytes.known() ? out_of_place : in_place;
  return fmt::format("{:12.0f}  {:12.0f}  {:>8}  {:>6}  {:6.0f}{}{}{}\n{}", +row.bytes, +row.count,
                     nccl_tests_name(parse_dtype(row.dtype)),
                     row.op.empty() ? "none" : printable(row.op), row.root.or_else(-1),
                     half_row(out_of_place, unit), half_row(in_place, unit),
                     in_place.timestamp ? "  " + printable(*in_place.timestamp) : "",
                     traffic_lines(out_of_place, unit));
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
