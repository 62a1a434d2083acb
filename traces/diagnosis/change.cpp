#include "traces/diagnosis/change.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "support/encoding.h"
#include "traces/diagnosis/job_model.h"
#include "traces/diagnosis/wording.h"
#include "traces/names.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kChangedKernels = 5;

std::string more_or_less(double change_ns) {
  return fmt::format("{} {}", show(Unit::nanoseconds, std::abs(change_ns)),
                     change_ns > 0 ? "more" : "less");
}

const Finding* finding_of(const DiagnosedJob& job, Cause cause) {
  const auto found = std::ranges::find(job.findings, cause, &Finding::cause);
  return found == job.findings.end() ? nullptr : &*found;
}

double gains_of(const DiagnosedJob& job, Cause cause) {
  double total = 0;
  for (const Finding& finding : job.findings)
    total += finding.cause == cause ? +finding.gain_ns : 0;
  return total;
}

/// Some causes lengthen the compute on the path, so only their replays tell them from that compute.
/// Earlier releases recorded no path, and there all causes go by their gains.
std::vector<Finding> changes_in_gains(const DiagnosedJob& before, const DiagnosedJob& after) {
  std::vector causes{Cause::straggler, Cause::stage_imbalance, Cause::uneven_arrival,
                     Cause::interference};
  if (before.summary.critical_path.empty() || after.summary.critical_path.empty())
    causes.insert(causes.end(), {Cause::exposed_communication, Cause::host_bound});
  std::vector<Finding> changes;
  for (const Cause cause : causes) {
    const Finding* was = finding_of(before, cause);
    const Finding* is = finding_of(after, cause);
    if (was == nullptr && is == nullptr) continue;
    const double gain = gains_of(after, cause) - gains_of(before, cause);
    Finding change = is == nullptr || (gain < 0 && was != nullptr) ? *was : *is;
    change.gain_ns = gain;
    change.text = fmt::format("{}{}: {} a step.", gain < 0 ? "In the baseline: " : "",
                              change.text.substr(0, change.text.rfind(": ")), more_or_less(gain));
    change.file.reset();
    change.phases.reset();
    change.expected_gain_ns.reset();
    change.what_if.reset();
    if (gain < 0) change.advice = change.change = "";
    changes.push_back(std::move(change));
  }
  return changes;
}

/// All of a rank's compute counts, since a slower link takes compute off the path without
/// shortening it.
Finding compute_change(const ReplayedJob& before, const ReplayedJob& after, double interference) {
  std::map<std::string, double> changes;
  for (const NamedTime& kernel : after.kernels)
    changes[function_name(kernel.name)] += kernel.time_ns;
  for (const NamedTime& kernel : before.kernels)
    changes[function_name(kernel.name)] -= kernel.time_ns;
  Finding finding{Cause::compute, after.compute_ns - before.compute_ns - interference};
  std::vector<NamedTime> kernels;
  for (const auto& [name, change] : changes) {
    if (std::abs(change) >= 0.05 * std::abs(finding.gain_ns)) kernels.push_back({name, change});
  }
  std::ranges::stable_sort(
      kernels, {}, [&](const NamedTime& kernel) { return -kernel.time_ns * finding.gain_ns; });
  kernels.resize(std::min(kernels.size(), kChangedKernels));
  finding.text = fmt::format("Compute takes {} a step", more_or_less(finding.gain_ns));
  if (!kernels.empty()) {
    finding.where = Location{kernels[0].name, "", kernels[0].time_ns};
    finding.text +=
        fmt::format(", with {}{}", more_or_less(kernels[0].time_ns), in_place(*finding.where));
  }
  finding.text += ".";
  if (finding.gain_ns > 0)
    finding.advice = "Compare the shapes, the libraries' versions and the clocks.";
  finding.kernels = std::move(kernels);
  return finding;
}

/// The rest of the path, by cause. Until they are worded, `text` holds their subjects.
std::vector<Finding> changes_on_path(const ReplayedJob& before, const ReplayedJob& after) {
  std::map<std::tuple<std::string, std::optional<FindingReason>, std::optional<std::string>>,
           std::vector<PathEntry>>
      alike;
  for (const PathEntry& entry : path_change(before, after))
    alike[{entry.category, entry.reason, entry.group}].push_back(entry);
  std::vector<Finding> changes;
  for (const auto& [key, entries] : alike) {
    const auto& [category, reason, group] = key;
    if (category == "compute") continue;
    double growth = 0;
    for (const PathEntry& entry : entries) growth += entry.time_ns;
    const PathEntry main =
        std::ranges::max(entries, {}, [&](auto& entry) { return entry.time_ns * growth; });
    Finding change{.gain_ns = growth,
                   .text = "Time in which nothing was recorded",
                   .where = Location{main.name, main.source, main.time_ns},
                   .group = group,
                   .reason = reason};
    if (group) {
      change.cause = Cause::exposed_communication;
      change.text = fmt::format("Exposed communication of {}{}", shortened(*group, 60),
                                in_place(*change.where));
    } else if (reason) {
      change.cause = Cause::host_bound;
      change.text =
          fmt::format("Waiting for {}{}", host_activity(*reason), in_place(*change.where));
    } else if (category == "copy") {
      change.cause = Cause::copies;
      change.text = "Waiting for copies" + in_place(*change.where);
    }
    changes.push_back(std::move(change));
  }
  return changes;
}

/// What has only taken another stretch's place on the path has not grown. Takes up to `surplus` off
/// the changes that have its sign, and returns what is left of it.
double take_off(std::vector<Finding>& changes, double surplus) {
  double total = 0;
  for (const Finding& change : changes) total += change.gain_ns * surplus > 0 ? +change.gain_ns : 0;
  if (total == 0) return surplus;
  const double share = std::min(surplus / total, 1.0);
  for (Finding& change : changes) {
    if (change.gain_ns * surplus > 0) change.gain_ns = std::round(change.gain_ns * (1 - share));
  }
  return surplus - share * total;
}

/// From the candidate's own finding on the same stretches, if it has one.
void take_advice(Finding& change, const DiagnosedJob& after) {
  for (const Finding& own : after.findings) {
    const bool same_reason =
        !change.reason || own.reason == change.reason ||
        (own.reason == FindingReason::synchronisation && change.reason == FindingReason::launches);
    if (own.cause != change.cause || own.group != change.group || !same_reason) continue;
    change.reason = own.reason;
    change.advice = own.advice;
    change.change = own.change;
    change.caveat = own.caveat;
    if (own.reason == FindingReason::synchronisation && own.where) {
      change.where = own.where;
      change.text = "The GPU is idle after the CPU has waited for it" + in_place(*own.where);
    }
    return;
  }
}

/// What pauses that recur add to the mean step.
double recurring_pauses_ns(const ReplayedJob& job) {
  const std::vector<double> steps = compared_steps_ns(job);
  const UsualSteps usual(steps);
  double total = 0;
  for (const double step : steps) total += usual.is_pause(step) ? step - steps[usual.median] : 0;
  return std::round(total / steps.size());
}

Finding pause_change(const DiagnosedJob& before, const DiagnosedJob& after) {
  Finding change{Cause::pause,
                 recurring_pauses_ns(after.summary) - recurring_pauses_ns(before.summary)};
  if (const Finding* pause = finding_of(change.gain_ns > 0 ? after : before, Cause::pause)) {
    change.where = pause->where;
    change.step = pause->step;
  }
  change.text =
      fmt::format("Pauses{}: {} in the mean step.", change.where ? in_place(*change.where) : "",
                  more_or_less(change.gain_ns));
  return change;
}

}  // namespace

std::vector<double> compared_steps_ns(const ReplayedJob& job) {
  std::vector<double> steps;
  for (const Nanoseconds step : job.steps_ns) {
    if (step > 0) steps.push_back(step);
  }
  if (steps.empty()) return {job.recorded_step_ns};
  const auto is_pause = [usual = UsualSteps(steps)](double step) { return usual.is_pause(step); };
  if (std::ranges::count_if(steps, is_pause) == 1) std::erase_if(steps, is_pause);
  return steps;
}

std::vector<std::string> pauses_left_out(const DiagnosedJob& before, const DiagnosedJob& after) {
  std::vector<std::string> texts;
  for (const DiagnosedJob* job : {&before, &after}) {
    if (compared_steps_ns(job->summary).size() >= job->summary.steps_ns.size()) continue;
    const Finding* pause = finding_of(*job, Cause::pause);
    texts.push_back(
        fmt::format("One step of the {} is left out. {}", job == &before ? "baseline" : "candidate",
                    pause != nullptr ? pause->text : "It is far longer than the rest."));
  }
  return texts;
}

std::vector<PathEntry> path_change(const ReplayedJob& before, const ReplayedJob& after) {
  if (before.critical_path.empty() || after.critical_path.empty()) return {};
  const auto key_of_entry = [](const PathEntry& entry) {
    return std::tuple(entry.category, entry.name, entry.reason, entry.group);
  };
  std::map<decltype(key_of_entry({})), PathEntry> by_name;
  for (const ReplayedJob* job : {&after, &before}) {
    for (PathEntry entry : job->critical_path) {
      if (job == &before) entry.time_ns = -entry.time_ns;
      const auto [known, added] = by_name.try_emplace(key_of_entry(entry), entry);
      if (!added) known->second.time_ns = known->second.time_ns + entry.time_ns;
    }
  }
  std::vector<PathEntry> changes;
  for (const auto& [key, entry] : by_name) {
    if (std::abs(entry.time_ns) > 0) changes.push_back(entry);
  }
  std::ranges::stable_sort(changes, {}, [](auto& entry) { return -std::abs(entry.time_ns); });
  return changes;
}

std::vector<Finding> explain_change(const DiagnosedJob& before, const DiagnosedJob& after) {
  std::vector<Finding> changes = changes_in_gains(before, after);
  const auto interference = std::ranges::find(changes, Cause::interference, &Finding::cause);
  changes.push_back(compute_change(before.summary, after.summary,
                                   interference == changes.end() ? 0 : +interference->gain_ns));
  std::vector<Finding> on_path = changes_on_path(before.summary, after.summary);
  double surplus = before.summary.step_ns() - after.summary.step_ns();
  for (const std::vector<Finding>* some : {&changes, &on_path}) {
    for (const Finding& change : *some) surplus += change.gain_ns;
  }
  const double rest = std::round(-take_off(on_path, surplus));
  for (Finding& change : on_path) {
    if (change.gain_ns > 0) take_advice(change, after);
    change.text += fmt::format(": {} a step.", more_or_less(change.gain_ns));
    changes.push_back(std::move(change));
  }
  changes.push_back(pause_change(before, after));
  changes.push_back(
      {Cause::other, rest,
       fmt::format("Not explained by one cause, as where one hides another: {} a step.",
                   more_or_less(rest))});
  std::erase_if(changes, [&](const Finding& change) {
    return !(std::abs(change.gain_ns) > kLeastGain * before.summary.step_ns());
  });
  std::ranges::stable_sort(changes, {},
                           [](const Finding& change) { return -std::abs(change.gain_ns); });
  return changes;
}

}  // namespace overlap::traces
