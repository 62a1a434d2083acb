#include "reports/words/findings.h"

#include <map>
#include <utility>

#include "results/gate/comparison.h"
#include "results/gate/of_traces.h"
#include "support/encoding.h"
#include "support/text.h"
#include "traces/diagnosis/diagnose.h"

namespace overlap::reports {
namespace {

using traces::Finding;
using traces::PathEntry;

constexpr std::size_t kWordedFindings = 4, kWordedPauses = 3, kListedPathRows = 8;
/// A smaller part of the step is not listed.
constexpr double kLeastShareOfPath = 0.005;

std::string in_words(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string signed_time(double ns) {
  return (ns < 0 ? "-" : "+") + show(Unit::nanoseconds, std::abs(ns));
}

std::string label_of(const Finding& finding) {
  std::string label = in_words(name_of(finding.cause));
  if (finding.group) label = "exposed: " + shortened(*finding.group, 30);
  if (finding.rank) label += " " + show(*finding.rank);
  if (finding.reason && finding.reason != traces::FindingReason::unknown)
    label += " (" + in_words(name_of(*finding.reason)) + ")";
  return label;
}

void add_remedy_lines(Report& report, const Finding& finding) {
  if (finding.file) report.answer.emplace_back("in", *finding.file);
  if (!finding.caveat.empty()) report.answer.emplace_back("but", finding.caveat);
  if (!finding.advice.empty()) report.answer.emplace_back("try", finding.advice);
  if (!finding.change.empty()) report.answer.emplace_back("with", finding.change);
  if (finding.expected_gain_ns && !finding.advice.empty())
    report.answer.emplace_back("expect",
                               "A step that is " + show(*finding.expected_gain_ns) + " shorter.");
}

/// The first is the headline's, unless `with_first`.
void add_finding_lines(Report& report, const std::vector<Finding>& findings, bool with_first) {
  for (std::size_t i = 0; i < std::min(findings.size(), kWordedFindings); ++i) {
    if (i > 0 || with_first)
      report.answer.emplace_back(fmt::format("CAUSE {}", i + 1), findings[i].text);
    add_remedy_lines(report, findings[i]);
  }
}

Section gains_section(const std::vector<Finding>& findings, const std::string& title,
                      const std::string& quantity) {
  BarChart chart{title, "cause", quantity, "ms", {quantity}};
  Table table{{left("cause"), right(quantity), left("where"), left("line"), left("job")}};
  for (const Finding& finding : findings) {
    const traces::Location where = finding.where.value_or(traces::Location());
    chart.bars.push_back({label_of(finding), {finding.gain_ns / 1e6}});
    table.rows.push_back(
        {label_of(finding),
         finding.gain_ns < 0 ? signed_time(finding.gain_ns) : show(finding.gain_ns),
         shortened(where.name, 44), shortened(where.source, 60), finding.file.value_or("")});
  }
  return {"Causes", {chart}, table, {}, findings.size() > kWordedFindings ? 12U : 0U};
}

/// "The usual step (ProfilerStep#4) takes 108 ms: 80.0 ms compute, 28.0 ms transfer."
Line usual_step_line(const traces::ReplayedJob& job, bool name_job) {
  std::map<std::string, double> by_category;
  for (const PathEntry& entry : job.critical_path) by_category[entry.category] += entry.time_ns;
  std::vector<std::pair<std::string, double>> longest(by_category.begin(), by_category.end());
  std::ranges::stable_sort(longest, {}, [](auto& entry) { return -entry.second; });
  std::vector<std::string> parts;
  for (const auto& [category, time] : longest) {
    if (time >= kLeastShareOfPath * job.step_ns())
      parts.push_back(show(Unit::nanoseconds, time) + " " + in_words(category));
  }
  const std::string profiler =
      job.profiler_ns > traces::kLeastGain * job.step_ns()
          ? fmt::format(", without the {} that the profiler added", show(job.profiler_ns))
          : "";
  const std::string of_job = name_job ? " of " + job.file : "";
  return {"STEP",
          fmt::format("{} takes {}{}. Its critical path: {}.",
                      job.steps > 0 ? fmt::format("The usual step{} ({})", of_job, job.usual_step)
                                    : fmt::format("No steps are marked. The recording{}", of_job),
                      show(job.usual_step_ns), profiler, join(parts, ", "))};
}

double time_on_path(const traces::ReplayedJob& job, std::string_view category) {
  double time = 0;
  for (const PathEntry& entry : job.critical_path)
    time += entry.category == category ? double{entry.time_ns} : 0;
  return time;
}

/// An all-clear, where the step is accounted for.
Line no_cause_line(const traces::ReplayedJob& job) {
  if (!traces::replay_warning(job).empty())
    return {"CAUSES", "None was found, but the trace does not account for the whole step."};
  return {
      "CAUSES",
      fmt::format(
          "None that overlap looks for would gain {} of the {}. Replayed, that takes {}.",
          show(Unit::nanoseconds, traces::kLeastGain * job.step_ns()),
          show(Unit::nanoseconds, job.step_ns()),
          show(Unit::nanoseconds, job.step_ns() * job.replayed_step_ns / job.recorded_step_ns))};
}

/// With `is_change`, the entries' times are what they gained or lost.
Section path_section(std::string title, const std::vector<PathEntry>& path, double step_ns,
                     bool is_change) {
  Table table{{right(is_change ? "change" : "time"), right("of a step"), left("category"),
               left("name"), left("line")}};
  const auto add_row = [&](double time, const PathEntry& entry) {
    table.rows.push_back(
        {is_change ? signed_time(time) : show(Unit::nanoseconds, time),
         is_change ? format_change(time / step_ns, 1) : format_share(time / step_ns, 1),
         in_words(entry.category), shortened(entry.name, 56), shortened(entry.source, 60)});
  };
  // One name may stand under several reasons and groups.
  std::vector<PathEntry> names;
  for (const PathEntry& entry : path) {
    const auto same = std::ranges::find_if(names, [&](const PathEntry& known) {
      return known.category == entry.category && known.name == entry.name &&
             known.source == entry.source;
    });
    if (same == names.end()) {
      names.push_back(entry);
    } else {
      same->time_ns = same->time_ns + entry.time_ns;
    }
  }
  std::ranges::stable_sort(names, {}, [](auto& entry) { return -std::abs(entry.time_ns); });
  double rest = 0;
  for (const PathEntry& entry : names) {
    if (table.rows.size() < kListedPathRows && entry.name != traces::kOtherNames &&
        std::abs(entry.time_ns) >= kLeastShareOfPath * step_ns) {
      add_row(entry.time_ns, entry);
    } else {
      rest += entry.time_ns;
    }
  }
  if (rest != 0 && !table.rows.empty()) add_row(rest, {.name = "all the rest"});
  if (!is_change && table.rows.size() == 1) table.rows.clear();
  return {std::move(title), {}, table};
}

Line what_if_line(const traces::WhatIf& what_if, const traces::ReplayedJob& job, bool name_job) {
  std::vector<std::string> changes = what_if.settings;
  if (what_if.comm_scale.known())
    changes.push_back(fmt::format("transfers {:g} times as long", +what_if.comm_scale));
  const std::string with = join(changes, " and ");
  if (!what_if.step_ns.known())
    return {"WHAT IF",
            fmt::format("There is no prediction for {}. {}", with, what_if.caveat.c_str())};
  return {"WHAT IF", fmt::format("With {}, {}{} would take {}, {} against {} replayed unchanged.{}",
                                 with, job.steps > 0 ? "a step" : "the recording",
                                 name_job ? " of " + job.file : "", show(what_if.step_ns),
                                 format_change(what_if.step_ns / what_if.replayed_step_ns - 1, 1),
                                 show(what_if.replayed_step_ns),
                                 what_if.caveat.empty() ? "" : " " + what_if.caveat)};
}

Section replays_section(const std::vector<traces::ReplayedJob>& jobs) {
  Table table{{left("job"), right("ranks"), right("steps"), right("recorded"), right("replayed"),
               right("error")}};
  for (const traces::ReplayedJob& job : jobs) {
    table.rows.push_back({job.file, show(job.ranks), show(job.steps), show(job.recorded_step_ns),
                          show(job.replayed_step_ns),
                          format_change(job.replayed_step_ns / job.recorded_step_ns - 1, 1)});
  }
  return {"The step, replayed from durations and dependencies", {}, table, {}, 0};
}

Section recordings_section(const std::vector<results::ComparedCase>& steps) {
  Table table{
      {left("case"), right("baseline"), right("candidate"), right("change"), left("verdict")}};
  for (const results::ComparedCase& step : steps) {
    table.rows.push_back({step.label, format_seconds(step.baseline), format_seconds(step.candidate),
                          format_change(step.change, 1), name_of(step.verdict)});
  }
  return {"Each pair of recordings", {}, table};
}

}  // namespace

void add_diagnosis(Report& report, const traces::Diagnosis& diagnosis, bool keep_headline,
                   bool communicates) {
  if (diagnosis.replays.empty()) return;
  std::vector<Line> overlap = std::exchange(report.answer, {});
  const traces::ReplayedJob& job = diagnosis.replays[0];
  const bool several_jobs = diagnosis.replays.size() > 1;
  std::vector<Finding> causes, pauses;
  for (const Finding& finding : diagnosis.findings)
    (finding.cause == traces::Cause::pause ? pauses : causes).push_back(finding);
  const bool leads = !keep_headline && !causes.empty();
  if (leads) overlap.insert(overlap.begin(), std::exchange(report.headline, causes[0].text));
  // A job on one GPU has no communication to lead with.
  if (!keep_headline && causes.empty() && job.steps > 0 && job.ranks == 1 &&
      !(job.world_size > 1) && !communicates) {
    overlap.insert(
        overlap.begin(),
        std::exchange(report.headline,
                      fmt::format("Compute takes {} of each {} step.",
                                  format_share(time_on_path(job, "compute") / job.step_ns()),
                                  show(job.usual_step_ns))));
  }
  if (diagnosis.what_if)
    report.answer.push_back(what_if_line(*diagnosis.what_if, job, several_jobs));
  add_finding_lines(report, causes, !leads || diagnosis.what_if);
  if (causes.empty()) report.answer.push_back(no_cause_line(job));
  pauses.resize(std::min(pauses.size(), kWordedPauses));
  for (const Finding& pause : pauses) {
    report.answer.emplace_back("PAUSE", pause.text);
    add_remedy_lines(report, pause);
  }
  if (!job.critical_path.empty()) report.answer.push_back(usual_step_line(job, several_jobs));
  if (!overlap.empty()) overlap[0].label = "OVERLAP";
  for (std::size_t i = 1; i < overlap.size(); ++i) overlap[0].text += " " + overlap[i].text;
  if (!overlap.empty()) report.answer.push_back(overlap[0]);
  if (!diagnosis.next_command.empty()) {
    report.answer.emplace_back(
        "NEXT", fmt::format("To measure and tune its costliest {}:",
                            diagnosis.window ? diagnosis.window->collective : "collective"));
    // A line with no label is not wrapped, so it can be pasted.
    report.answer.emplace_back("  " + diagnosis.next_command);
  }
  report.sections.insert(
      report.sections.begin(),
      {gains_section(causes, "What each would gain, if it alone were removed", "gain a step"),
       path_section(job.steps > 0 ? "The usual step's critical path" : "The critical path",
                    job.critical_path, job.step_ns(), false)});
  report.sections.push_back(replays_section(diagnosis.replays));
}

Report report_step_change(const results::Launch& launch) {
  const auto change = read<results::StepChange>(*launch.document);
  const auto whole = read<results::Comparison>(*launch.document);
  const auto steps = launch.cases_as<results::ComparedCase>();
  const results::ComparedCase& step = steps.at(0);
  constexpr std::array verdicts{"A regression", "An improvement", "Inconclusive", "The same"};
  Report report{fmt::format("{}: a step went from {} to {} ({}).",
                            verdicts[static_cast<int>(step.verdict)], format_seconds(step.baseline),
                            format_seconds(step.candidate), format_change(step.change, 1))};
  report.title = "overlap compare: two jobs' traces";
  for (const std::string& caveat : change.caveats) report.warnings.emplace_back("WARNING", caveat);
  if (steps.size() > 1) {
    report.answer.emplace_back("RECORDINGS", fmt::format("{} pairs were compared. This is the {}.",
                                                         steps.size(), step.label));
  }
  add_finding_lines(report, change.findings, true);
  for (const std::string& text : change.pauses_left_out) report.answer.emplace_back("PAUSE", text);
  if (step.change_interval.known()) {
    report.answer.emplace_back(
        "EVIDENCE",
        fmt::format("The steps give a 95% interval of {}. Another launch may differ by more.",
                    show(step.change_interval)));
  } else {
    report.answer.emplace_back(
        "EVIDENCE", fmt::format("One step a side, and a threshold of {}.", show(whole.threshold)));
  }
  report.sections = {gains_section(change.findings, "What each adds to the step", "change a step"),
                     path_section("What changed on the critical path", change.critical_path,
                                  step.baseline * 1e9, true)};
  if (steps.size() > 1) report.sections.push_back(recordings_section(steps));
  Table kernels{{left("kernel"), right("change a step")}};
  for (const Finding& finding : change.findings) {
    for (const traces::NamedTime& kernel :
         finding.kernels.value_or(std::vector<traces::NamedTime>()))
      kernels.rows.push_back({shortened(kernel.name, 80), signed_time(kernel.time_ns)});
  }
  report.sections.push_back({"Kernels that changed most", {}, kernels});
  return report;
}

}  // namespace overlap::reports
