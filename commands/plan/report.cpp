#include <algorithm>

#include "reports/words/captured.h"
#include "reports/words/clusters.h"
#include "reports/words/prediction.h"
#include "reports/words/training.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::Planned;
using results::StepCase;

constexpr std::size_t kFirstRows = 15;

std::string command_words(const std::vector<std::string>& words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_word);
  return join(quoted, " ");
}

Report nothing_fits(const results::PlanLaunch& search) {
  return {fmt::format(
              "NOTHING FITS: the smallest of {} layouts needs {} a rank, and a device has {}.",
              show(search.layouts_searched), show(search.least_bytes), show(search.memory_bytes)),
          {{"TO CHANGE", search.least_world_size.known()
                             ? fmt::format("{} GPUs would do: --world-size {:.0f}.",
                                           show(search.least_world_size), +search.least_world_size)
                             : "No larger job fits either. Pin fewer choices, lower --seq-len, or "
                               "raise --global-batch. For a workload, capture a smaller batch."}}};
}

std::array<Section, 2> layout_sections(const results::Launch& launch,
                                       const std::vector<StepCase>& steps) {
  const auto standings = launch.cases_as<results::Standing>();
  const auto search = read<results::PlanLaunch>(*launch.document);
  LineChart chart{"Step time against memory",
                  {"needed on a rank (GiB)"},
                  {"step (s)", Axis::Scale::fitted},
                  {{.name = "slower", .joined = false},
                   {.name = "within the error of the fastest", .joined = false},
                   {.name = "fastest", .joined = false},
                   {.name = "borderline in memory", .joined = false}}};
  Table table{{right(""), right("step"), left(""), right("MFU"), right("memory"), left(""),
               right("dp"), left("sharding"), right("tp"), left(""), right("pp"), right("chunks"),
               right("cp"), right("ep"), right("etp"), right("batch"), left("recompute"),
               left("overlap")}};
  const auto above_one = [](Count degree) { return degree > 1 ? show(degree) : ""; };
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const StepCase& step = steps[i];
    const bool borderline = step.memory_verdict == results::MemoryVerdict::borderline;
    chart.series[standings[i].fastest   ? 2
                 : standings[i].as_fast ? 1
                 : borderline           ? 3
                                        : 0]
        .points.push_back({step.needed_bytes / kGiB, step.step_s,
                           fmt::format("{}. {}: {}, {}", i + 1, whole_layout(step),
                                       show(step.step_s), show(step.needed_bytes))});
    table.rows.push_back({std::to_string(i + 1), show(step.step_s), standings[i].as_fast ? "~" : "",
                          show(step.mfu), show(step.needed_bytes), borderline ? "?" : "",
                          show(step.mesh.dp), step.parallel == "none" ? "" : step.parallel,
                          above_one(step.mesh.tp), step.sequence_parallel ? "sp" : "",
                          above_one(step.mesh.pp), above_one(step.virtual_stages),
                          above_one(step.mesh.cp), above_one(step.mesh.ep), above_one(step.etp),
                          show(step.batch_size) + " x " + show(step.accumulate),
                          step.recompute == "none" ? "" : step.recompute, step.comm_overlap});
  }
  std::erase_if(chart.series, [](const Series& series) { return series.points.empty(); });
  add_case_column(table, launch,
                  keys_of(&StepCase::layout, &StepCase::parallel, &StepCase::batch_size,
                          &StepCase::accumulate, &StepCase::bucket_bytes, &StepCase::matmul_flops));
  Table first = table;
  first.rows.resize(std::min(kFirstRows, steps.size()));
  const Section rest{.title = "All layouts that fit", .table = table, .brief_rows = 0};
  return {
      Section{
          "Fastest layouts that fit",
          {chart},
          first,
          {{"~",
            "within the error of its difference from the first, so only a run can tell them apart"},
           {"?", "borderline in memory; these come after all that safely fit"},
           {"batch", "sequences in a micro-batch, times micro-batches; sp is sequence parallelism"},
           {"searched",
            fmt::format(
                "{} layouts were screened and {} simulated; results.json has each one's flags",
                show(search.layouts_searched), show(search.layouts_simulated))}}},
      steps.size() > kFirstRows ? rest : Section()};
}

/// For the fastest layout that this trainer can run.
void add_trainer_lines(std::vector<Line>& lines, const std::string& name,
                       const std::vector<StepCase>& steps, const std::vector<Planned>& planned,
                       results::TrainerFlags Planned::*trainer) {
  const auto able = std::ranges::find_if(
      planned, [&](const Planned& one) { return !(one.*trainer).flags.empty(); });
  const std::string why = "it cannot run the fastest: " + join((planned[0].*trainer).notes, "; ");
  if (able == planned.end()) return void(lines.emplace_back(name, why + ". Pin what it can."));
  const std::size_t index = able - planned.begin();
  std::vector<std::string> notes = ((*able).*trainer).notes;
  notes.insert(notes.begin(),
               index == 0
                   ? "beside the model's own flags"
                   : fmt::format("{}. These are for layout {} ({})", why, index + 1,
                                 format_change(steps[index].step_s / steps[0].step_s - 1, 1)));
  lines.emplace_back(name, join(notes, "; "));
  lines.emplace_back("  " + command_words(((*able).*trainer).flags));
  for (const std::string& line : ((*able).*trainer).config) lines.emplace_back("  " + line);
}

std::string pytorch_words(const StepCase& step, const results::OfWorkload& own) {
  std::vector<std::string> words;
  if (step.recompute != "none") words.emplace_back("this result's .apply(model, case=0)");
  if (step.bucket_bytes.known()) words.emplace_back("DistributedDataParallel");
  if (step.parallel == "zero1") words.emplace_back("ZeroRedundancyOptimizer");
  if (step.parallel == "fsdp" || step.parallel == "hsdp") {
    const std::string inner = folded_names(own.sharded_modules);
    words.push_back(fmt::format("fully_shard on {}{}the model{}", inner,
                                inner.empty() ? "" : ", and then on ",
                                step.parallel == "hsdp" ? ", with a mesh of nodes by GPUs" : ""));
  }
  return words.empty() ? "the model as it is" : join(words, "; ");
}

Report report_plan(const results::Launch& launch, const Options& /*options*/) {
  const auto steps = launch.cases_as<StepCase>();
  if (steps.empty()) return nothing_fits(read<results::PlanLaunch>(*launch.document));
  const auto planned = launch.cases_as<Planned>();
  if (compares_clusters(steps)) {
    Report report = clusters_report(steps);
    report.title = "overlap plan: the fastest layout of " + steps[0].model + " on each cluster";
    Section layouts{.title = "Layouts"};
    for (const StepCase& step : steps)
      layouts.lines.emplace_back(
          fmt::format("{} x {}", show(step.world_size), step.hardware.c_str()), whole_layout(step));
    layouts.lines.emplace_back(
        "Plan for one cluster to see its other layouts, and the flags for a trainer.");
    report.sections.insert(report.sections.begin() + 1, layouts);
    return report;
  }
  const StepCase& best = steps[0];
  const bool safe = best.memory_verdict != results::MemoryVerdict::borderline;
  Report report{fmt::format("{} is {}.",
                            safe ? "The fastest layout that fits"
                                 : "No layout was found that safely fits. The fastest that may",
                            whole_layout(best)),
                prediction_lines(best)};
  report.title = fmt::format("overlap plan: {} on {} x {}, trained by {}", best.model,
                             show(best.world_size), best.device.c_str(), best.trainer.c_str());
  const auto near =
      std::ranges::count(launch.cases_as<results::Standing>(), true, &results::Standing::as_fast);
  report.answer.emplace_back("MEMORY", memory_words(best));
  const auto riskier = std::ranges::min_element(steps, std::less<double>(), &StepCase::step_s);
  if (riskier->step_s * (1 + best.difference_error) < best.step_s)
    report.answer.emplace_back(
        "BORDERLINE",
        fmt::format("layout {} would take {} less time, if it fits: {}. It needs {}",
                    riskier - steps.begin() + 1, format_share(1 - riskier->step_s / best.step_s),
                    whole_layout(*riskier), show(riskier->needed_interval_bytes)));
  if (near > 0)
    report.answer.emplace_back(
        "AS FAST",
        fmt::format("{} within {}. Run the first few{} to choose.", plural(near, "other layout"),
                    best.difference_error.known()
                        ? show(best.difference_error) + ", the error of a difference"
                        : "its error",
                    best.workload ? "" : " with `step`"));
  // A line with no label is not wrapped, so it can be pasted.
  Section flags{.title = "Flags of the fastest",
                .lines = {{"estimate", "for all its figures"},
                          "  overlap estimate " + command_words(planned[0].flags),
                          {"step", best.dtype == "fp8" ? "to check it on the cluster, in bf16"
                                                       : "to check it on the cluster"},
                          fmt::format("  mpirun -n {:.0f} overlap step {}", +best.world_size,
                                      command_words(planned[0].step_flags))}};
  if (best.workload) {
    flags.lines.erase(flags.lines.begin() + 2, flags.lines.end());
    flags.lines.emplace_back("PyTorch", pytorch_words(best, *best.workload));
  } else {
    add_trainer_lines(flags.lines, "Megatron-LM", steps, planned, &Planned::megatron);
    add_trainer_lines(flags.lines, "torchtitan", steps, planned, &Planned::torchtitan);
  }
  const auto [first, all] = layout_sections(launch, steps);
  report.sections = {first,
                     flags,
                     breakdown_section(best),
                     all,
                     sensitivities_section(best),
                     assumptions_section(best.assumptions)};
  return report;
}

const bool kPlanReport = reporters().add("plan", {report_plan});

}  // namespace
}  // namespace overlap::reports
