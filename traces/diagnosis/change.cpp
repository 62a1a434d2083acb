#include "traces/diagnosis/change.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "support/encoding.h"
#include "traces/diagnosis/diagnose.h"
#include "traces/names.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kChangedKernels = 5;
/// Causes hide each other, so their changes never quite add up.
constexpr double kLeastUnexplained = 0.25;

std::string more_or_less(double change_ns) {
  return fmt::format("{} {}", show(Unit::nanoseconds, std::abs(change_ns)),
                     change_ns > 0 ? "more" : "less");
}

/// A finding's words without its figures.
std::string subject_of(const Finding& finding) {
  return finding.text.substr(0, finding.text.rfind(": "));
}

Finding compute_change(const ReplayedJob& before, const ReplayedJob& after, double interference) {
  std::map<std::string, double> changes;
  for (const NamedTime& kernel : after.kernels) changes[kernel.name] += kernel.time_ns;
  for (const NamedTime& kernel : before.kernels) changes[kernel.name] -= kernel.time_ns;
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
    finding.text += fmt::format(", with {} in {}", more_or_less(kernels[0].time_ns),
                                shortened(function_name(kernels[0].name), 80));
  }
  finding.text += ".";
  if (finding.gain_ns > 0)
    finding.advice = "Compare the shapes, the libraries' versions and the GPUs' clocks.";
  finding.kernels = std::move(kernels);
  return finding;
}

}  // namespace

std::vector<Finding> explain_change(const Diagnosis& before, const Diagnosis& after) {
  std::map<std::pair<Cause, std::string>, std::array<const Finding*, 2>> pairs;
  for (const Diagnosis* side : {&before, &after}) {
    for (const Finding& finding : side->findings) {
      if (finding.file.value_or(side->replays[0].file) != side->replays[0].file) continue;
      pairs[{finding.cause, finding.group.value_or("")}][side == &after ? 1 : 0] = &finding;
    }
  }
  std::vector<Finding> changes;
  double interference = 0;
  for (const auto& [key, pair] : pairs) {
    const auto gain = [](const Finding* finding) {
      return finding != nullptr ? +finding->gain_ns : 0;
    };
    Finding change = *pair[pair[1] != nullptr ? 1 : 0];
    change.gain_ns = gain(pair[1]) - gain(pair[0]);
    change.text = fmt::format("{}{}: {} a step.", pair[1] == nullptr ? "No longer: " : "",
                              subject_of(change), more_or_less(change.gain_ns));
    change.phases.reset();
    change.file.reset();
    if (change.gain_ns < 0) change.advice.clear();
    if (change.cause == Cause::interference) interference = change.gain_ns;
    changes.push_back(std::move(change));
  }
  const ReplayedJob& old_job = before.replays[0];
  const ReplayedJob& new_job = after.replays[0];
  changes.push_back(compute_change(old_job, new_job, interference));
  const double whole = new_job.recorded_step_ns - old_job.recorded_step_ns;
  double rest = whole;
  for (const Finding& change : changes) rest -= change.gain_ns;
  if (std::abs(rest) > kLeastUnexplained * std::abs(whole)) {
    changes.push_back(
        {Cause::other, rest,
         fmt::format("Not explained by one cause, as where one hides another: {} a step.",
                     more_or_less(rest))});
  }
  std::erase_if(changes, [&](const Finding& change) {
    return !(std::abs(change.gain_ns) > kLeastGain * old_job.recorded_step_ns);
  });
  std::ranges::stable_sort(changes, {},
                           [](const Finding& change) { return -std::abs(change.gain_ns); });
  return changes;
}

}  // namespace overlap::traces
