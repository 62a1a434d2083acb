#include "traces/diagnosis/summary.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

namespace overlap::traces {
namespace {

constexpr std::size_t kListedNames = 60;

double mean_step(const std::vector<StepSpans>& by_rank) {
  double total = 0;
  for (const StepSpans& steps : by_rank) total += mean(lengths_of(steps));
  return total / by_rank.size();
}

using EntryKey = std::tuple<std::string, std::string, std::string, std::optional<FindingReason>,
                            std::optional<std::string>>;

std::vector<PathEntry> longest_first(const std::map<EntryKey, double>& times) {
  std::vector<PathEntry> entries;
  for (const auto& [key, time] : times) {
    const auto& [category, name, source, reason, group] = key;
    entries.push_back({category, name, time, source, reason, group});
  }
  std::ranges::stable_sort(entries, {}, [](const PathEntry& entry) { return -entry.time_ns; });
  return entries;
}

std::vector<PathEntry> path_entries(const JobModel& job) {
  std::map<std::pair<const Label*, const std::string*>, double> by_label;  // and group
  for (const Stretch& stretch : job.critical_path) {
    const Node& node = job.node_of(stretch);
    const std::string* group = node.category == TimeCategory::transfer
                                   ? &job.roles.all[job.roles.of(stretch.rank, node.call)].label
                                   : nullptr;
    by_label[{&job.label_of(stretch), group}] += stretch.length();
  }
  std::map<EntryKey, double> times;
  for (const auto& [key, time] : by_label) {
    const auto& [label, group] = key;
    times[{kCategoryNames[static_cast<std::size_t>(label->category)], label->name,
           label->caller().source,
           label->category == TimeCategory::host ? std::optional(label->reason) : std::nullopt,
           group != nullptr ? std::optional(*group) : std::nullopt}] += time;
  }
  std::vector<PathEntry> entries = longest_first(times);
  times.clear();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const PathEntry& entry = entries[i];
    const bool is_listed = i < kListedNames;
    times[{entry.category, is_listed ? entry.name : kOtherNames,
           is_listed ? std::string(entry.source) : "", entry.reason, entry.group}] += entry.time_ns;
  }
  entries = longest_first(times);
  // Rounded so that they still add up.
  double sum = 0;
  for (PathEntry& entry : entries) {
    const double before = std::round(sum);
    sum += entry.time_ns;
    entry.time_ns = std::round(sum) - before;
  }
  return entries;
}

/// In its mean usual step: the time in which any compute ran, and the time of each name.
struct ComputeTime {
  double busy = 0;
  std::vector<double> by_label;
};

ComputeTime compute_time(const JobModel& job, std::size_t rank) {
  const Graph& graph = job.graph(rank);
  std::vector<bool> is_usual(graph.steps.size());
  for (const StepSpan& step : job.steps[rank]) is_usual[step.step] = job.is_usual(rank, step);
  const double steps = std::ranges::count(is_usual, true);
  ComputeTime time{.by_label = std::vector<double>(graph.labels.size())};
  Coverage busy;
  for (const Node& node : graph.nodes) {
    if (node.category != TimeCategory::compute || node.step < 0 || !is_usual[node.step]) continue;
    busy.add(std::llround(node.start), std::llround(node.end));
    time.by_label[node.label] += node.length() / steps;
  }
  time.busy = busy.length() / steps;
  return time;
}

void add_median_compute(const JobModel& job, ReplayedJob& summary) {
  std::vector<double> busy(job.ranks.size());
  for (std::size_t rank = 0; rank < busy.size(); ++rank) busy[rank] = compute_time(job, rank).busy;
  const std::size_t middle = position_of_median(busy);
  const ComputeTime time = compute_time(job, middle);
  summary.compute_ns = std::round(time.busy);
  std::map<std::string, double> by_name;
  for (std::size_t i = 0; i < time.by_label.size(); ++i) {
    if (time.by_label[i] > 0) by_name[job.graph(middle).labels[i].name] += time.by_label[i];
  }
  for (const auto& [name, total] : by_name) summary.kernels.push_back({name, std::round(total)});
  std::ranges::stable_sort(summary.kernels, {}, [](auto& kernel) { return -kernel.time_ns; });
  summary.kernels.resize(std::min(summary.kernels.size(), kListedNames));
}

}  // namespace

std::vector<StepSpans> explained_steps(const JobModel& job, const ReplayScenario& scenario) {
  // Missing kernels explain the gaps of a thinned trace.
  return replay(job.ranks, scenario + without([&](std::size_t rank, const Node& task) {
                             return task.category == TimeCategory::not_recorded &&
                                    job.graph(rank).missing_kernels_share == 0;
                           }));
}

ReplayedJob summary_of(const JobModel& job) {
  const StepSpans& steps = job.steps[job.reference];
  const double missing = job.missing_kernels_share;
  ReplayedJob summary{.file = job.ranks[0]->file,
                      .ranks = job.ranks.size(),
                      .world_size = job.ranks[0]->world_size,
                      .steps = job.graph(job.reference).has_steps ? steps.size() : 0,
                      .usual_step = job.name_of_step(job.reference, job.usual_step().step),
                      .usual_step_ns = std::round(job.usual_step_ns()),
                      .recorded_step_ns = std::round(mean_step(job.steps)),
                      .replayed_step_ns = std::round(mean_step(explained_steps(job))),
                      .unrecorded_share = missing > 0 ? missing : NAN,
                      .critical_path = path_entries(job)};
  for (const StepSpan& step : steps) summary.steps_ns.emplace_back(std::round(step.length()));
  add_median_compute(job, summary);
  return summary;
}

}  // namespace overlap::traces
