#include "reports/words/clusters.h"

#include <algorithm>
#include <set>

#include "reports/words/prediction.h"
#include "reports/words/training.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::StepCase;

std::string cluster_of(const StepCase& step) {
  return fmt::format("{} x {}", show(step.world_size), step.hardware.c_str());
}

/// Without a price, GPU time stands for it.
double cost_of(const StepCase& step) {
  return step.gpu_hour_price.or_else(1) * step.world_size / throughput_of(step).first;
}

std::string with_figures(const StepCase& step) {
  const auto [rate, things] = throughput_of(step);
  const std::string figures = step.days.known()
                                  ? cost_words(step)
                                  : fmt::format("{} {}/s, {} for each GPU", show(Unit::count, rate),
                                                things, show(Unit::count, rate / step.world_size));
  return fmt::format("{}: {}{}", cluster_of(step), figures,
                     step.memory_verdict == results::MemoryVerdict::borderline
                         ? ". Its memory is borderline"
                         : "");
}

LineChart cost_against_time(const std::vector<StepCase>& steps) {
  const bool has_tokens = steps[0].days.known(), has_price = steps[0].cost.known();
  const std::string each = has_tokens ? "" : " for a billion " + throughput_of(steps[0]).second;
  LineChart chart{"Cost against time",
                  {(has_tokens ? "days" : "hours") + each, Axis::Scale::log},
                  {(has_price ? "cost" : "GPU-hours") + each}};
  for (const StepCase& step : steps) {
    auto series = std::ranges::find(chart.series, step.hardware, &Series::name);
    if (series == chart.series.end()) series = chart.series.insert(series, {step.hardware});
    const double hours = step.tokens.or_else(1e9) / throughput_of(step).first / 3600;
    const double cost = hours * step.world_size * step.gpu_hour_price.or_else(1);
    series->points.push_back({has_tokens ? hours / 24 : hours, cost, with_figures(step),
                              cost * step.step_interval_s.low / step.step_s,
                              cost * step.step_interval_s.high / step.step_s});
  }
  return chart;
}

}  // namespace

std::string whole_layout(const StepCase& step) {
  return fmt::format("dp {}{}{}{}, micro-batch {} x {}", show(step.mesh.dp),
                     step.parallel == "none" ? "" : " with " + step.parallel,
                     step.layout.empty() ? "" : ", ", step.layout.c_str(), show(step.batch_size),
                     show(step.accumulate));
}

bool compares_clusters(const std::vector<StepCase>& steps) {
  std::set<std::string> clusters;
  const auto is_another = [&](const StepCase& step) {
    const StepCase& first = steps[0];
    return step.predicted == true && step.parameters == first.parameters &&
           step.seq_len.or_else(0) == first.seq_len.or_else(0) && step.dtype == first.dtype &&
           step.tokens.or_else(0) == first.tokens.or_else(0) &&
           step.cost.known() == first.cost.known() && clusters.insert(cluster_of(step)).second;
  };
  return steps.size() > 1 && std::ranges::all_of(steps, is_another);
}

Report clusters_report(const std::vector<StepCase>& steps) {
  std::vector<StepCase> fitting;
  std::ranges::copy_if(steps, std::back_inserter(fitting),
                       [](auto& step) { return step.fits != false; });
  Table table{{left("hardware"), right("GPUs"), right("step"),
               right(throughput_of(steps[0]).second + "/s"), right("MFU"), right("memory"),
               left(""), right("days"), right("GPU-hours"), right("cost")}};

  for (const StepCase& step : steps) {
    table.rows.push_back({step.hardware, show(step.world_size), show(step.step_s),
                          show(Unit::count, throughput_of(step).first), show(step.mfu),
                          show(step.needed_bytes), memory_mark(step), round_number(step.days),
                          round_number(step.gpu_hours), round_number(step.cost)});
  }
  Section all{.title = "Clusters", .table = table};
  Report report{fmt::format("DOES NOT FIT on any of these {} clusters.", steps.size())};
  if (!fitting.empty()) {
    const StepCase& fastest = *std::ranges::max_element(fitting, {}, throughput_of);
    const StepCase& cheapest = *std::ranges::min_element(fitting, {}, cost_of);
    report.headline =
        fmt::format("Of {} clusters, {} is predicted to be the fastest, and {} {}.", steps.size(),
                    cluster_of(fastest), cluster_of(cheapest),
                    cheapest.cost.known() ? "the cheapest" : "to need the fewest GPU-hours");
    report.answer = {
        {"FASTEST", with_figures(fastest)},
        {cheapest.cost.known() ? "CHEAPEST" : "LEANEST", with_figures(cheapest)},
        {"ERROR",
         fmt::format("a real step of the fastest takes from {} to {} of the predicted time{}",
                     format_share(fastest.step_interval_s.low / fastest.step_s),
                     format_share(fastest.step_interval_s.high / fastest.step_s),
                     fastest.step_interval_coverage.known()
                         ? " in " + show(fastest.step_interval_coverage) + " of runs"
                         : ", at a guess")}};
    all.charts = {cost_against_time(fitting)};
  }
  report.sections = {all, assumptions_section(steps[0].assumptions)};
  report.sections.back().title += " for " + cluster_of(steps[0]);
  return report;
}

}  // namespace overlap::reports
