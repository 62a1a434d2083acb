#include "reports/nccl_tests_table.h"

#include <cmath>

#include "collectives/collective.h"
#include "reports/summary.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

std::int64_t whole_or_zero(const Json& object, std::string_view key, std::int64_t otherwise = 0) {
  return std::llround(number_at(object, key).value_or(otherwise));
}

/// nccl-tests' name for the program, where it has one that measures the same thing.
std::string program_name(const Json& document) {
  std::string name = text_at(field(document, "sweep"), "collective");
  if (name.empty() && !field(document, "cases").empty())
    name = text_at(document["cases"][0], "collective");
  const collectives::Collective* known = collectives::registry().find(name);
  if (known != nullptr && !known->nccl_tests_name.empty()) return known->nccl_tests_name + "_perf";
  return printable(name) + (known != nullptr && !known->flat_form.empty() ? " (list form)" : "");
}

std::string type_name(const std::string& dtype) {
  for (const DType known : all_dtypes()) {
    if (name_of(known) == dtype) return nccl_tests_name(known);
  }
  return printable(dtype);
}

std::string half_row(const Json& half, const BandwidthUnit& unit) {
  const auto bandwidth = [&](const char* key) {
    const auto value = number_at(half, key);
    return value ? fmt::format("{:.2f}", *value * unit.per_GBps) : "N/A";
  };
  std::string time = "N/A";
  if (const auto seconds = number_at(half, "time_s")) {
    const double us = *seconds * 1e6;
    time = fmt::format("{:.{}f}", us, us >= 1e5 ? 0 : us >= 1e4 ? 1 : 2);
  }
  const std::string wrong =
      number_at(half, "wrong") ? std::to_string(whole_or_zero(half, "wrong")) : "N/A";
  return fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}", time, bandwidth("algbw_GBps"),
                     bandwidth("busbw_GBps"), wrong);
}

std::string footer(const Json& document, const BandwidthUnit& unit) {
  std::int64_t failures = 0;
  double total = 0;
  for (const Json& half : field(document, "cases")) {
    failures += whole_or_zero(half, "wrong") > 0 ? 1 : 0;
    total += number_at(half, "busbw_GBps").value_or(0);
  }
  std::string text;
  // As with nccl-tests, a run that was cut off has no closing figures for a script to mistake.
  if (!field(document, "cases").empty() && (field(document, "complete") == true || failures > 0)) {
    text = fmt::format(
        "# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}\n#\n# Collective test "
        "concluded: {}\n",
        failures, failures > 0 ? "FAILED" : "OK", total / document["cases"].size() * unit.per_GBps,
        program_name(document));
  }
  for (const std::string& line : split(closing_lines(document), '\n'))
    text += line.empty() ? "" : "# " + line + "\n";
  return text;
}

std::string summarise_bandwidth(const Json& document, const SummaryOptions& options) {
  std::string text = nccl_tests_header(document, options.unit);
  const Json& cases = field(document, "cases");
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto in_place = [&](std::size_t at) {
      return at < cases.size() && field(cases[at], "in_place") == true;
    };
    if (in_place(i)) {
      text += nccl_tests_row(nullptr, cases[i], options.unit);
    } else if (in_place(i + 1)) {
      text += nccl_tests_row(cases[i], cases[i + 1], options.unit);
      ++i;
    } else {
      text += nccl_tests_row(cases[i], nullptr, options.unit);
    }
  }
  return text + footer(document, options.unit);
}

const bool kBandwidthSummary = summarisers().add("bandwidth", summarise_bandwidth);

}  // namespace

std::string nccl_tests_header(const Json& document, const BandwidthUnit& unit) {
  std::string text = fmt::format("# overlap version {}: {}\n# Collective test starting: {}\n",
                                 printable(text_at(document, "version")), describe_job(document),
                                 program_name(document));
  if (const Json& sweep = field(document, "sweep"); sweep.is_object()) {
    const bool factor = whole_or_zero(sweep, "step_factor") > 1;
    text += fmt::format(
        "# nThread 1 nGpus 1 minBytes {} maxBytes {} step: {}({}) warmup iters: {} iters: {} agg "
        "iters: 1 validation: {} graph: 0\n",
        whole_or_zero(sweep, "min_bytes"), whole_or_zero(sweep, "max_bytes"),
        whole_or_zero(sweep, factor ? "step_factor" : "step_bytes"), factor ? "factor" : "bytes",
        whole_or_zero(sweep, "warmup"), whole_or_zero(sweep, "iterations"),
        whole_or_zero(sweep, "checks"));
  }
  text += "#\n# Using devices\n";
  const Json& groups = field(document, "groups");
  for (const Json& device : field(field(document, "environment"), "devices")) {
    const std::int64_t rank = whole_or_zero(device, "rank");
    const std::int64_t group =
        text_at(groups, "layout") == "strided"
            ? rank % std::max<std::int64_t>(whole_or_zero(groups, "count"), 1)
            : rank / std::max<std::int64_t>(whole_or_zero(groups, "size", INT32_MAX), 1);
    const std::string pci = text_at(device, "pci");
    text += fmt::format("#  Rank {:2} Group {:2} Pid {:6} on {:>10} device {:2} [{}] {}\n", rank,
                        group, whole_or_zero(device, "pid"), printable(text_at(device, "host")),
                        whole_or_zero(device, "index"),
                        pci.empty() ? "0000:00:00" : printable(pci.substr(0, 10)),
                        printable(text_at(device, "name")));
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

std::string nccl_tests_row(const Json& out_of_place, const Json& in_place,
                           const BandwidthUnit& unit) {
  const Json& row = out_of_place.is_null() ? in_place : out_of_place;
  const std::string op = text_at(row, "op");
  return fmt::format("{:12}  {:12}  {:>8}  {:>6}  {:6}{}{}\n", whole_or_zero(row, "bytes"),
                     whole_or_zero(row, "count"), type_name(text_at(row, "dtype")),
                     op.empty() ? "none" : printable(op), whole_or_zero(row, "root", -1),
                     half_row(out_of_place, unit), half_row(in_place, unit));
}

}  // namespace overlap::reports
