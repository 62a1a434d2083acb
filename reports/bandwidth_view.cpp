#include <algorithm>
#include <cmath>
#include <map>

#include "reports/generic_view.h"
#include "reports/outline.h"
#include "reports/view.h"

namespace overlap::reports {
namespace {

constexpr std::size_t kMostPeaks = 6;

View view_bandwidth(const Json& document, const SummaryOptions& options) {
  const BandwidthUnit& unit = options.unit;
  const Json& cases = field(document, "cases");
  const CaseLabels labels = case_labels(document, "bytes");
  LineChart rates{"Bus bandwidth against size",
                  {"message size", Axis::Scale::bytes},
                  {"busbw (" + unit.name + ")"}};
  LineChart times{"Time against size", rates.x, {"time (us)", Axis::Scale::log}};
  std::vector<std::vector<std::size_t>> sweeps(labels.distinct.size());
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (number_at(cases[i], "bytes") > 0 && number_at(cases[i], "busbw_GBps"))
      sweeps[labels.of_case[i]].push_back(i);
  }
  std::erase_if(sweeps, [](auto& sweep) { return sweep.empty(); });
  const auto figure = [&](std::size_t i, const char* key) {
    return number_at(cases[i], key).value_or(NAN);
  };
  std::vector<std::size_t> peaks;
  for (const std::vector<std::size_t>& sweep : sweeps) {
    peaks.push_back(
        *std::max_element(sweep.begin(), sweep.end(), [&](std::size_t a, std::size_t b) {
          return figure(a, "busbw_GBps") < figure(b, "busbw_GBps");
        }));
    rates.series.push_back(
        {.name = labels[sweep[0]], .dashed = field(cases[sweep[0]], "in_place") == true});
    times.series.push_back(rates.series.back());
    if (peaks.size() > kMostSeries) continue;
    const auto place = [&](std::size_t at) {
      return std::pair(std::log(figure(sweep[at], "bytes")), figure(sweep[at], "busbw_GBps"));
    };
    for (const std::size_t at : outline(sweep.size(), kMostPoints / sweeps.size(), place)) {
      const std::size_t i = sweep[at];
      const double bytes = figure(i, "bytes"), busbw = figure(i, "busbw_GBps");
      const auto time = number_at(cases[i], "time_s");
      const std::string tooltip =
          fmt::format("{}, {}: {} {} busbw, {}", labels[i], format_bytes(bytes), unit.format(busbw),
                      unit.name, format_seconds(time));
      rates.series.back().points.push_back({bytes, busbw * unit.per_GBps, tooltip});
      if (time) times.series.back().points.push_back({bytes, *time * 1e6, tooltip});
    }
  }
  View view;
  // One line for both halves of a table.
  std::map<std::string, std::size_t> best;
  std::vector<std::string> order;
  for (const std::size_t peak : peaks) {
    const std::string name = labels[peak].substr(
        0, std::min(labels[peak].rfind(", in place"), labels[peak].rfind(", out of place")));
    const auto [entry, added] = best.try_emplace(name, peak);
    if (added) order.push_back(name);
    if (number_at(cases[peak], "busbw_GBps") > number_at(cases[entry->second], "busbw_GBps"))
      entry->second = peak;
  }
  for (const std::string& name : order) {
    if (view.answer.size() == kMostPeaks) break;
    const Json& peak = cases[best[name]];
    view.answer.push_back(fmt::format("{} reaches {} {} busbw, at {}.", name,
                                      unit.format(number_at(peak, "busbw_GBps")), unit.name,
                                      format_bytes(number_at(peak, "bytes"))));
  }
  if (view.answer.empty()) view.answer = {"No bandwidth was measured."};
  Section section{.title = "Bandwidth",
                  .table = table_of(cases,
                                    {"collective", "group_size", "dtype", "op", "bytes", "in_place",
                                     "time_s", "algbw_GBps", "busbw_GBps", "wrong", "max_error"},
                                    unit)};
  for (Table::Column& column : section.table.columns) {
    if (column.heading == "group size") column.heading = "ranks";
  }
  if (!peaks.empty()) section.charts = {std::move(rates), std::move(times)};
  view.sections.push_back(std::move(section));
  return view;
}

const bool kBandwidthView = viewers().add("bandwidth", view_bandwidth);

}  // namespace
}  // namespace overlap::reports
