#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "traces/diagnosis/advice.h"
#include "traces/diagnosis/causes.h"
#include "traces/diagnosis/wording.h"

namespace overlap::traces {
namespace {

/// On CPUs the optimizer is compute, which every job needs some of. This share of a step is more.
constexpr double kMostShareOfOptimizer = 0.25;

/// Copies and the host, none of which is a cause by itself, are one from this share of a step on.
constexpr double kLeastGainOfAllOverheads = 0.1;

using LabelFilter = std::function<bool(const Label&)>;

/// Asks once for each label.
TaskFilter labelled(const JobModel& job, const LabelFilter& wanted) {
  std::vector<std::vector<bool>> answers(job.ranks.size());
  for (std::size_t rank = 0; rank < answers.size(); ++rank) {
    for (const Label& label : job.graph(rank).labels) answers[rank].push_back(wanted(label));
  }
  return [answers](std::size_t rank, const Node& task) { return answers[rank][task.label]; };
}

LabelFilter on_host_for(FindingReason reason) {
  return [reason](const Label& label) {
    return label.category == TimeCategory::host && label.reason == reason;
  };
}

class HostCauses {
 public:
  explicit HostCauses(JobModel& job) : job_(job), graph_(job.graph(job.reference)) {}

  LocatedFindings find() && {
    add([](const Label& label) { return label.category == TimeCategory::copy; });
    for (const FindingReason reason : kAvoidableHostWork) add(on_host_for(reason));
    // Where kernels are missing, a host that waits for them looks busy.
    if (job_.missing_kernels_share > 0) return std::move(found_);
    if (!graph_.features.on_cpu || !add_optimizer_on_cpu())
      add(on_host_for(FindingReason::optimizer));
    const LabelFilter longest = longest_cpu_work();
    const bool is_named = add(longest);
    // A host that launched in no time would also hide all of those.
    if (named_) job_.claim(*named_);
    if (graph_.features.on_cpu) {
      add(on_host_for(FindingReason::unknown));
    } else if (add([&](auto& label) {
                 return label.is_plain_host() && !(is_named && longest(label));
               })) {
      blame_synchronisation(found_.back());
    } else if (found_.empty()) {
      // Causes on paths of the same length hide each other, and must not add up to an all-clear.
      add(
          [](const Label& label) {
            return label.category == TimeCategory::host || label.category == TimeCategory::copy;
          },
          kLeastGainOfAllOverheads);
    }
    return std::move(found_);
  }

 private:
  /// Nobody can remove all of their Python, so the finding is one annotation or function.
  LabelFilter longest_cpu_work() const {
    const LabelFilter is_cpu_work = on_host_for(FindingReason::cpu_work);
    const std::vector<Stretch> all = job_.stretches(labelled(job_, is_cpu_work));
    const Label main = all.empty() ? Label() : *job_.locate(all).label;
    return [=](const Label& label) {
      return is_cpu_work(label) && label.annotation == main.annotation &&
             label.caller() == main.caller() &&
             (label.name == main.name || !main.annotation.empty() || !main.callers.empty());
    };
  }

  bool add_optimizer_on_cpu() {
    const TaskFilter tasks = [](std::size_t, const Node& task) {
      return task.phase == StepPhase::optimizer && task.lane == kHostLane;
    };
    const std::vector<Stretch> places = job_.stretches(tasks);
    if (total_length(places) < kMostShareOfOptimizer * job_.usual_step_ns()) return false;
    const CodePlace place = job_.locate(places);
    Finding finding{.cause = Cause::host_bound,
                    .gain_ns = job_.gain_of(without(tasks)),
                    .where = place.where,
                    .caveat = "Some of that time any optimizer needs.",
                    .reason = FindingReason::optimizer};
    finding.text = fmt::format("The step waits for the optimizer{}: {}.", mostly_in(place),
                               job_.of_each_step(finding.gain_ns));
    advise(finding, evidence_in(job_, place));
    found_.push_back({finding, places});
    return true;
  }

  /// Every job has some of these: Python, launches, and the copies that ops make on the device.
  bool is_overhead(const Label& label) const {
    if (label.reason == FindingReason::optimizer)
      return label.launches || graph_.features.optimizer_on_gpu;
    return label.is_plain_host() || label.name.starts_with("Memcpy DtoD") ||
           label.name.starts_with("Memset");
  }

  /// Returns whether these tasks are worth a finding.
  bool add(const LabelFilter& wanted, double least_gain = kLeastGain) {
    const TaskFilter tasks = labelled(job_, wanted);
    const std::vector<Stretch> places = job_.stretches(tasks);
    if (!job_.is_notable(total_length(places))) return false;
    const CodePlace place = job_.locate(places);
    const Label& label = *place.label;
    ReplayScenario scenario = without(tasks);
    // Freeing memory also waits for the GPU.
    if (label.reason == FindingReason::allocator) scenario.skips_wait = tasks;
    const double gain = job_.gain_of(scenario);
    if (is_overhead(label)) least_gain = std::max(least_gain, kLeastGainBeyondNoise);
    if (gain < least_gain * job_.usual_step_ns()) return false;
    Finding finding{.cause = Cause::host_bound, .gain_ns = gain, .where = place.where};
    if (label.category == TimeCategory::copy) {
      finding.cause = Cause::copies;
      finding.text =
          fmt::format("The step waits for copies, mostly `{}`{}: {}.", label.name,
                      label.issuer.empty() ? "" : in_place(place.where), job_.of_each_step(gain));
    } else {
      finding.reason = label.reason;
      finding.text = fmt::format("The step waits for {}{}: {}.", host_activity(label.reason),
                                 mostly_in(place), job_.of_each_step(gain));
      named_ = named_ ? *named_ + scenario : scenario;
    }
    if (finding.cause == Cause::host_bound && !graph_.has_launches && !graph_.features.on_cpu)
      finding.caveat = "No launches were recorded.";
    advise(finding, evidence_in(job_, place));
    found_.push_back({finding, places});
    return true;
  }

  /// The host's ordinary work shows where it cannot keep up with the GPU, or where it has waited
  /// for the GPU and so has nothing queued. A replay without those waits tells which.
  void blame_synchronisation(LocatedFinding& found) const {
    auto& [finding, places] = found;
    const double gain = std::min<double>(
        finding.gain_ns,
        job_.gain_of({.skips_wait = [](std::size_t, const Node&) { return true; }}));
    const std::vector<Stretch> blocks = blocks_before(places);
    if (gain < finding.gain_ns / 2 || blocks.empty()) return;
    const CodePlace place = job_.locate(blocks);
    finding = {.cause = Cause::host_bound,
               .gain_ns = gain,
               .text = fmt::format("The GPU is idle after the CPU has waited for it{}: {}.",
                                   mostly_in(place), job_.of_each_step(gain)),
               .where = place.where,
               .reason = FindingReason::synchronisation};
    advise(finding, evidence_in(job_, place));
  }

  /// The same stretches, each put down to the call that blocked its host last.
  std::vector<Stretch> blocks_before(const std::vector<Stretch>& places) const {
    std::vector<Stretch> found;
    for (Stretch stretch : places) {
      const std::vector<std::int32_t>& blocks = job_.graph(stretch.rank).blocks;
      const auto after = std::ranges::upper_bound(blocks, stretch.node);
      if (after == blocks.begin()) continue;
      stretch.node = *(after - 1);
      found.push_back(stretch);
    }
    return found;
  }

  JobModel& job_;
  const Graph& graph_;
  std::optional<ReplayScenario> named_;  // removes the host's causes that were found so far
  LocatedFindings found_;
};

}  // namespace

LocatedFindings find_host_and_copies(JobModel& job) { return HostCauses(job).find(); }

}  // namespace overlap::traces
