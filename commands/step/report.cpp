// The Report of `step`, and of `estimate`, whose cases have the same keys.

#include <algorithm>

#include "reports/words/clusters.h"
#include "reports/words/layout.h"
#include "reports/words/overlap.h"
#include "reports/words/prediction.h"
#include "reports/words/training.h"
#include "results/identity.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::StepCase;

std::string room_advice(const StepCase& step) {
  const double state = step.peak_bytes - step.memory.activation_bytes;
  if (step.workload) {
    const results::MemorySplit& kinds = step.memory;
    const double weights =
        kinds.parameter_bytes + kinds.gradient_bytes + kinds.optimizer_state_bytes;
    if (weights > 0.9 * step.memory_bytes)
      return fmt::format("Weights, gradients and optimizer state take {}. Shard them: {}.",
                         format_bytes(weights),
                         step.parallel == "fsdp" ? "a larger --world-size" : "--parallel fsdp");
    return fmt::format("Activations take up to {}. Try --budget SIZE, or capture a smaller batch.",
                       show(kinds.activation_bytes));
  }
  if (state > 0.9 * step.memory_bytes) {
    return fmt::format(
        "Weights, gradients and optimizer state take {} of it. Spread them over more ranks: {}--tp "
        "or --pp.",
        format_bytes(state),
        step.parallel == "fsdp" ? "a larger --world-size, " : "--parallel fsdp, ");
  }
  std::vector<std::string> ways;
  if (step.batch_size > 1) ways.emplace_back("a lower --batch-size");
  if (step.recompute != "full")
    ways.emplace_back(step.mesh.pp > 1 || step.recompute != "none" ? "--recompute full"
                                                                   : "--recompute, --budget SIZE");
  ways.emplace_back("--cp or --tp with --sequence-parallel");
  return fmt::format("Activations take {} of it. Try {}.", show(step.memory.activation_bytes),
                     join(ways, ", "));
}

Report step_answer(const StepCase& step) {
  const bool predicted = step.predicted == true;
  const std::string device = step.device.empty() ? "the device" : std::string(step.device);
  Report report{fmt::format("A step {} {} and {}{}.", predicted ? "is predicted to take" : "takes",
                            show(step.step_s), show(step.peak_bytes),
                            predicted ? " on " + device : "")};
  std::vector<Line>& lines = report.answer;
  if (step.fits == false) {
    report.headline = fmt::format("DOES NOT FIT: a rank needs {}, and {} has {}.",
                                  show(Unit::bytes, step.needed_bytes.or_else(step.peak_bytes)),
                                  device, show(step.memory_bytes));
    lines.emplace_back("TO CHANGE", room_advice(step) + " `overlap plan` finds layouts that fit.");
  }
  if (step.memory_verdict == results::MemoryVerdict::borderline)
    lines.emplace_back("BORDERLINE",
                       "it may not fit, so try a few steps before you count on it. It needs " +
                           memory_words(step));
  if (predicted) {
    for (const Line& line : prediction_lines(step)) lines.push_back(line);
  } else {
    lines.emplace_back("STEP",
                       fmt::format("{}{}: {} tokens/s, {} TFLOP/s a rank", show(step.step_s),
                                   interval_words(step.step_interval),
                                   show(Unit::count, step.tokens_per_s), show(step.tflops)));
    if (step.comm_s.known()) {
      for (const Line& line : hidden_and_exposed(step)) lines.push_back(line);
    }
  }
  for (const Line& line : groups_and_bubble(step)) lines.push_back(line);
  return report;
}

Section step_facts(const StepCase& step) {
  Section section{.lines = training_lines(step)};
  std::vector<Line>& lines = section.lines;
  const results::MemorySplit& memory = step.memory;
  std::string held =
      fmt::format("{} reserved, {} live", show(step.peak_bytes), show(memory.live_bytes));
  if (memory.device_bytes.known())
    held += fmt::format("; the device sees {}, {} of it new", show(memory.device_bytes),
                        show(memory.device_growth_bytes));
  if (step.needed_bytes > step.peak_bytes)
    held += fmt::format("; {} with the context, NCCL and the allocator's waste",
                        show(step.needed_bytes));
  if (step.fits)
    held += fmt::format(": {} in {}", memory_mark(step).empty() ? "fits" : memory_mark(step),
                        show(step.memory_bytes));
  lines.emplace_back("memory", held);
  const auto by_kind = [](const results::MemorySplit& kinds) {
    return fmt::format("parameters {}, gradients {}, optimizer {}, activations {}",
                       show(kinds.parameter_bytes), show(kinds.gradient_bytes),
                       show(kinds.optimizer_state_bytes), show(kinds.activation_bytes));
  };
  if (const auto at_peak = step.workload ? step.workload->memory_at_peak : std::nullopt) {
    lines.emplace_back("at the peak",
                       by_kind(*at_peak) + ", workspaces " + show(at_peak->workspace_bytes));
    lines.emplace_back("each at most", by_kind(memory));
  } else {
    lines.emplace_back("of that", by_kind(memory));
  }
  if (step.optimizer_s.known())
    lines.emplace_back("optimizer", show(step.optimizer_s) + " of the step");
  if (!step.losses.empty()) {
    lines.emplace_back(
        "loss",
        fmt::format("{} -> {} over {} on a fixed batch", format_number(step.losses.front(), 4),
                    format_number(step.losses.back(), 4), plural(step.losses.size(), "step")));
  }
  if (step.slowest_rank) lines.emplace_back("slowest rank", slowest_rank_words(*step.slowest_rank));
  if (step.conditions) add_throttling(lines, *step.conditions);
  return section;
}

Section communication_section(const StepCase& step) {
  if (!step.comm_s.known()) return {};
  BarChart overall = alone_against_together();
  results::ThreeWay figures = step;
  if (step.bubble_s > 0) {
    figures.compute_s = step.compute_s + step.bubble_s;
    overall.parts[0] = "compute and bubble";
  }
  add_bars(overall, figures);
  BarChart calls{
      "Collectives, in order", "collective", "time", "ms", {"beside compute", "compute idle"}};
  std::vector<results::CallTime> exposed;
  for (const results::CallTime& call : step.buckets) {
    calls.bars.push_back({call.name + " " + call.collective,
                          {(call.time_s - call.exposed_s) * 1e3, call.exposed_s * 1e3}});
    if (call.exposed_s > 0.001 * step.step_s) exposed.push_back(call);
  }
  std::ranges::stable_sort(exposed, std::greater<double>(), &results::CallTime::exposed_s);
  exposed.resize(std::min<std::size_t>(exposed.size(), 5));
  Table table{{left("most exposed"), left("collective"), left("in"), right("size"), right("time"),
               right("compute idle")}};
  for (const results::CallTime& call : exposed)
    table.rows.push_back({call.name, call.collective, call.pass, show(call.bytes),
                          show(call.time_s), show(call.exposed_s)});
  return {"Communication",
          {overall, calls},
          table,
          {{"alone",
            fmt::format("compute {}, communication {}", show(step.compute_s), show(step.comm_s))}}};
}

Section validation_section(const results::Validation& actual) {
  Table table{{left(""), right("step"), right("error"), right("took")}};
  for (const results::ModeError& mode : actual.modes)
    table.rows.push_back(
        {mode.mode, show(mode.step_s), format_change(mode.error, 1), show(mode.took_s)});
  table.rows.push_back({"actual", show(actual.step_s), "", show(actual.took_s)});
  return {"Against a real step",
          {},
          table,
          {{"actual",
            fmt::format("{}{}; memory grew by {}", show(actual.step_s),
                        interval_words(actual.step_interval), show(actual.device_growth_bytes))}}};
}

/// Several bucket sizes, or the cases of several launches.
void add_choices(Report& report, const results::Launch& launch,
                 const std::vector<StepCase>& steps) {
  const bool by_bucket =
      results::case_labels(launch, keys_of(&StepCase::bucket_bytes)).distinct.size() == 1;
  const results::CaseLabels labels = results::case_labels(launch);
  const auto standings = launch.cases_as<results::Standing>();
  BarChart chart{"Time of a step", "case", "time", "ms", {"step", "", "fastest"}};
  Table table{{left(by_bucket ? "bucket size" : "case"), right("buckets"), right("step"),
               right("95% interval"), right("peak"), left(""), right("communication"),
               right("exposed"), right("hidden")}};
  std::string best;
  std::vector<std::string> as_fast;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const StepCase& step = steps[i];
    const std::string name = by_bucket ? show(step.bucket_bytes) : labels[i];
    table.rows.push_back({name, step.buckets.empty() ? "" : std::to_string(step.buckets.size()),
                          show(step.step_s), show(step.step_interval), show(step.peak_bytes),
                          memory_mark(step), show(step.comm_s), show(step.exposed_s),
                          step.hidden_share < 0 ? "none" : show(step.hidden_share)});
    chart.bars.push_back({name, {NAN, NAN, NAN}});
    chart.bars.back().values[standings[i].fastest ? 2 : 0] = step.step_s * 1e3;
    if (standings[i].fastest) best = (by_bucket ? "buckets of " : "") + name;
    if (standings[i].as_fast) as_fast.push_back(name);
  }
  if (!by_bucket)
    report.headline =
        fmt::format("{} different cases. The fastest: {}", steps.size(), report.headline);
  report.answer.insert(
      report.answer.begin(),
      Line("BEST",
           best + (as_fast.empty() ? "" : "; within the noise of it: " + join(as_fast, ", "))));
  report.sections.push_back(
      {"Cases", {chart}, table, {"All other figures are for the fastest case."}});
}

Report report_step(const results::Launch& launch, const Options& options) {
  const auto steps = launch.cases_as<StepCase>();
  const auto standings = launch.cases_as<results::Standing>();
  const StepCase& best =
      steps[(std::ranges::find(standings, true, &results::Standing::fastest) - standings.begin()) %
            steps.size()];
  if (compares_clusters(steps)) {
    Report report = clusters_report(steps);
    report.title = "overlap estimate: " + best.model + " on each cluster";
    return report;
  }
  Report report = step_answer(best);
  if (best.predicted == true)
    report.title = fmt::format("overlap estimate: predicted by {} for {}", best.mode.c_str(),
                               best.device.c_str());
  if (is_network_sweep(launch, steps)) {
    report.answer.insert(report.answer.begin(), network_line(steps));
    report.sections.push_back(network_section(steps));
  } else if (steps.size() > 1) {
    add_choices(report, launch, steps);
  }
  Section modules = modules_section(best.modules, options);
  if (best.mesh.pp > 1)
    modules.lines.emplace_back("Times are summed over the stages, which run side by side.");
  report.sections.insert(
      report.sections.end(),
      {step_facts(best), breakdown_section(best), sensitivities_section(best),
       best.validation ? validation_section(*best.validation) : Section(), groups_section(best),
       communication_section(best),
       best.budget_bytes.known() ? plan_section(best, best.plan, options) : Section(), modules,
       assumptions_section(best.assumptions)});
  return report;
}

const bool kStepReport =
    reporters().add("step", {report_step}) && reporters().add("estimate", {report_step});

}  // namespace
}  // namespace overlap::reports
