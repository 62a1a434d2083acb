#include <algorithm>

#include "reports/words/captured.h"
#include "reports/words/training.h"
#include "support/text.h"
#include "support/whole_file.h"

namespace overlap::reports {
namespace {

using results::CheckpointCase;

bool has_plan(const CheckpointCase& budget) {
  return budget.feasible || budget.predicted_s.known();
}

std::string least_words(const CheckpointCase& budget) {
  return show(Unit::count, std::ceil(budget.least_bytes / kMiB)) + " MiB";
}

Table budgets_table(const std::vector<CheckpointCase>& cases) {
  Table table{{right("budget"), right("peak"), right("predicted"), right("measured"),
               right("error"), right("cost"), right("periodic"), right("gain"), left("")}};
  for (const CheckpointCase& c : cases) {
    if (!has_plan(c)) {
      table.rows.push_back({show(c.budget_bytes), "", "", "", "", "", "", "",
                            "infeasible: needs " + least_words(c)});
      continue;
    }
    table.rows.push_back(
        {show(c.budget_bytes), show(c.peak_bytes), show(c.predicted_s), show(c.step_s),
         format_change(c.predicted_s / c.step_s - 1, 1),
         format_change(c.predicted_s / c.plain_s - 1, 1),
         c.periodic_s.known() ? show(c.periodic_s) : "none fits",
         c.periodic_s.known() ? format_change(c.periodic_s / c.predicted_s - 1, 1) : ""});
  }
  return table;
}

std::vector<Chart> checkpoint_charts(const std::vector<CheckpointCase>& cases) {
  constexpr auto fitted = Axis::Scale::fitted;
  LineChart peaks{"Peak memory against budget",
                  {"budget (MiB)", fitted},
                  {"peak (MiB)", fitted},
                  {{"peak"}, {.name = "the budget", .dashed = true}}};
  LineChart times{"Step time against peak memory",
                  {"peak (MiB)", fitted},
                  {"relative step time", fitted},
                  {{"predicted"},
                   {.name = "periodic, predicted", .dashed = true},
                   {.name = "measured", .joined = false}}};
  for (const CheckpointCase& c : cases) {
    const double budget = c.budget_bytes / kMiB, peak = c.peak_bytes / kMiB;
    peaks.series[0].points.push_back({budget, peak});
    peaks.series[1].points.push_back({budget, budget});
    times.series[0].points.push_back({peak, c.predicted_s / c.plain_s});
    times.series[1].points.push_back({c.periodic_bytes / kMiB, c.periodic_s / c.plain_s});
    times.series[2].points.push_back({peak, c.step_s / c.plain_s});
  }
  return {peaks, times};
}

Report report_checkpoint(const results::Launch& launch, const Options& options) {
  const auto cases = launch.cases_as<CheckpointCase>();
  const CheckpointCase& first = cases[0];
  const auto smallest = std::ranges::min_element(
      cases, {}, [](auto& c) { return has_plan(c) ? c.peak_bytes.or_else(1e30) : INFINITY; });
  Report report{!has_plan(*smallest)
                    ? "No budget is large enough: the step needs " + least_words(first) + "."
                : smallest->plan && smallest->plan->empty()
                    ? "The step fits " + show(smallest->peak_bytes) + " with no checkpointing."
                    : fmt::format("The step fits {} in place of {}, for a predicted {} more time.",
                                  show(smallest->peak_bytes), show(smallest->plain_bytes),
                                  format_share(smallest->predicted_s / smallest->plain_s - 1))};
  report.title = fmt::format("overlap checkpoint: predicted by {} for {}", first.mode.c_str(),
                             first.hardware.c_str());
  Section budgets{"Budgets",
                  checkpoint_charts(cases),
                  budgets_table(cases),
                  {{"cost", fmt::format("predicted, over no checkpointing, which takes {} in {}",
                                        show(first.plain_s), show(first.plain_bytes))},
                   {"gain", "predicted speed over the best evenly spaced checkpoints that fit"}}};
  add_case_column(budgets.table, launch, keys_of(&CheckpointCase::budget_bytes));
  if (const auto same = read<results::SameLosses>(*launch.document).same_losses)
    report.answer.emplace_back("losses", *same ? "the same under every plan"
                                               : "NOT THE SAME under every plan; see results.json");
  for (const Line& line : unpriced_lines(first)) report.answer.push_back(line);
  if (cases.size() > 1)
    budgets.lines.emplace_back("a plan", "--budget SIZE prints one, as modules to wrap in PyTorch");
  report.sections = {{.lines = training_lines(first)}, budgets};
  if (cases.size() == 1 && first.plan)
    report.sections.push_back(plan_section(first, *first.plan, options));
  if (!smallest->step_s.known())
    report.sections.push_back(
        assumptions_section(read<results::CheckpointLaunch>(*launch.document).assumptions));
  return report;
}

void write_checkpoint_charts(const std::filesystem::path& folder, const results::Launch& launch) {
  const std::vector<Chart> charts = checkpoint_charts(launch.cases_as<CheckpointCase>());
  write_whole(folder / "peak_against_budget.svg", to_svg(charts[0]));
  write_whole(folder / "time_against_peak.svg", to_svg(charts[1]));
}

const bool kCheckpointReport = reporters().add(
    "checkpoint", {.report = report_checkpoint, .write_files = write_checkpoint_charts});

}  // namespace
}  // namespace overlap::reports
