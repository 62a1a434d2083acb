#include "reports/formats/nccl_tests_table.h"

#include <cmath>

#include "reports/formats/terminal.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::BandwidthCase;

/// nccl-tests' name for the program, where it has one that measures the same thing.
std::string program_name(const results::Launch& launch) {
  const std::string name = launch.sweep ? launch.sweep->collective : Text();
  const collectives::Collective* known = collectives::registry().find(name);
  if (known != nullptr && !known->nccl_tests_name.empty()) return known->nccl_tests_name + "_perf";
  return printable(name) + (known != nullptr && !known->flat_form.empty() ? " (list form)" : "");
}

std::string half_row(const BandwidthCase& half, const BandwidthUnit& unit) {
  const auto cell = [](double value, int decimals) {
    return std::isfinite(value) ? fmt::format("{:.{}f}", value, decimals) : "N/A";
  };
  const double us = half.time_s * 1e6;
  return fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}",
                     cell(us, us >= 1e5   ? 0
                              : us >= 1e4 ? 1
                                          : 2),
                     cell(half.algbw_GBps * unit.per_GBps, 2),
                     cell(half.busbw_GBps * unit.per_GBps, 2), cell(half.wrong, 0));
}

}  // namespace

std::string nccl_tests_header(const results::Launch& launch, const BandwidthUnit& unit) {
  std::string text =
      fmt::format("# overlap version {}: {}\n# Collective test starting: {}\n",
                  printable(launch.version), describe_job(launch), program_name(launch));
  if (const auto& sweep = launch.sweep) {
    const bool factor = sweep->step_factor > 1;
    text += fmt::format(
        "# nThread 1 nGpus 1 minBytes {:.0f} maxBytes {:.0f} step: {:.0f}({}) warmup iters: {} "
        "iters: {} agg "
        "iters: 1 validation: {} graph: 0\n",
        +sweep->min_bytes, +sweep->max_bytes, factor ? +sweep->step_factor : +sweep->step_bytes,
        factor ? "factor" : "bytes", show(sweep->warmup), show(sweep->iterations),
        show(sweep->checks));
  }
  text += "#\n# Using devices\n";
  const results::Groups groups = launch.groups.value_or(results::Groups{1, INT32_MAX});
  for (const results::RankDevice& device : launch.job().devices) {
    const double group = groups.layout == "strided" ? std::fmod(device.rank, groups.count)
                                                    : std::floor(device.rank / groups.size);
    text += fmt::format("#  Rank {:>2} Group {:2.0f} Pid {:>6} on {:>10} device {:2.0f} [{}] {}\n",
                        show(device.rank), group, show(device.pid), printable(device.host),
                        device.index.or_else(0),
                        device.pci.empty() ? "0000:00:00" : printable(device.pci.substr(0, 10)),
                        printable(device.name));
  }
  const std::string half =
      fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}", "time", "algbw", "busbw", "#wrong");
  const std::string units = fmt::format("  {:>7} {:>7} {:>7}  {:>6}", "(us)", "(" + unit.name + ")",
                                        "(" + unit.name + ")", "");
  text += fmt::format("#\n#{:>74}{:>31}\n", "out-of-place", "in-place");
  text += fmt::format("#{:>11}  {:>12}  {:>8}  {:>6}  {:>6}{}{}\n", "size", "count", "type",
                      "redop", "root", half, half);
  return text + fmt::format("#{:>11}  {:>12}  {:>8}  {:>6}  {:>6}{}{}\n", "(B)", "(elements)", "",
                            "", "", units, units);
}

std::string nccl_tests_row(const BandwidthCase& out_of_place, const BandwidthCase& in_place,
                           const BandwidthUnit& unit) {
  const BandwidthCase& row = out_of_place.bytes.known() ? out_of_place : in_place;
  return fmt::format("{:12.0f}  {:12.0f}  {:>8}  {:>6}  {:6.0f}{}{}\n", +row.bytes, +row.count,
                     nccl_tests_name(parse_dtype(row.dtype)),
                     row.op.empty() ? "none" : printable(row.op), row.root.or_else(-1),
                     half_row(out_of_place, unit), half_row(in_place, unit));
}

std::string to_nccl_tests(const results::Launch& launch, const Report& report,
                          const std::vector<Line>& closing, const BandwidthUnit& unit) {
  std::string text = nccl_tests_header(launch, unit);
  const auto halves = launch.cases_as<BandwidthCase>();
  std::int64_t failures = 0;
  double total = 0;
  for (std::size_t i = 0; i < halves.size(); ++i) {
    if (i % 2 == 0)
      text +=
          nccl_tests_row(halves[i], i + 1 < halves.size() ? halves[i + 1] : BandwidthCase(), unit);
    failures += halves[i].wrong > 0 ? 1 : 0;
    total += halves[i].busbw_GBps.or_else(0);
  }
  // As with nccl-tests, a run that was cut off has no closing figures for a script to mistake.
  if (!halves.empty() && (launch.complete || failures > 0)) {
    text += fmt::format(
        "# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}\n#\n# Collective test "
        "concluded: {}\n",
        failures, failures > 0 ? "FAILED" : "OK", total / halves.size() * unit.per_GBps,
        program_name(launch));
  }
  const std::string answer = to_terminal(report.warnings) + printable(report.headline) + '\n' +
                             to_terminal(report.answer) + to_terminal(closing);
  for (const std::string& line : split(answer, '\n'))
    text += line.empty() ? "" : "# " + line + "\n";
  return text;
}

}  // namespace overlap::reports
