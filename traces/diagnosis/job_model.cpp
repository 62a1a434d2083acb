#include "traces/diagnosis/job_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "support/encoding.h"
#include "support/input_files.h"

namespace overlap::traces {
namespace {

/// A step holds a pause if it is longer than the usual one by this share of it, and by this many
/// times what steps usually differ from it.
constexpr double kLeastPause = 0.25;
constexpr double kLeastPauseInSpreads = 6;
/// With less of the communication's time matched, waiting cannot be told from transferring.
constexpr double kLeastMatchedShare = 0.8;

}  // namespace

std::size_t position_of_median(const std::vector<double>& values) {
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return values[i]; });
  return order[(order.size() - 1) / 2];
}

std::vector<double> lengths_of(const StepSpans& steps) {
  std::vector<double> lengths;
  for (const StepSpan& step : steps) lengths.push_back(step.length());
  return lengths;
}

UsualSteps::UsualSteps(const std::vector<double>& lengths) : median(position_of_median(lengths)) {
  std::vector<double> differences;
  differences.reserve(lengths.size());
  for (const double length : lengths) differences.push_back(std::abs(length - lengths[median]));
  const double spread = differences[position_of_median(differences)];
  longest =
      lengths[median] + std::max(kLeastPause * lengths[median], kLeastPauseInSpreads * spread);
}

JobModel::JobModel(const JobRanks& job)
    : ranks(job), paths(job), roles(job), replayed_(replay(job, {})) {
  std::vector<double> means;
  for (const RankRecord* rank : job) {
    const std::vector<double> lengths = lengths_of(steps.emplace_back(recorded_steps(rank->graph)));
    usual.emplace_back(lengths);
    means.push_back(mean(lengths));
    missing_kernels_share = std::max(missing_kernels_share, rank->graph.missing_kernels_share);
  }
  reference = position_of_median(means);
  critical_path = paths.critical_path(reference, usual_step());
  find_missing_ranks();
}

double JobModel::mean_usual_step(const std::vector<StepSpans>& by_rank) const {
  double total = 0;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    std::vector<double> lengths;
    for (std::size_t i = 0; i < steps[rank].size(); ++i) {
      if (is_usual(rank, steps[rank][i])) lengths.push_back(by_rank[rank][i].length());
    }
    total += mean(lengths);
  }
  return total / ranks.size();
}

std::string JobModel::name_of_step(std::size_t rank, std::int32_t step) const {
  if (!graph(rank).has_steps || step < 0) return {};
  const std::vector<std::string>& names = ranks[rank]->step_names;
  const std::string name = shortened(names[step], 80);
  if (std::ranges::count(names, names[step]) == 1) return name;
  return fmt::format("{} ({} of {})", name, step + 1, names.size());
}

double JobModel::since_usual_step(std::size_t rank, double time) const {
  const long double ahead = ranks[rank]->unix_ns(graph(rank).origin_ns) -
                            ranks[reference]->unix_ns(graph(reference).origin_ns);
  return static_cast<double>(ahead) + time - usual_step().start;
}

const Node& JobModel::node_of(const Stretch& stretch) const {
  static const Node unrecorded{.category = TimeCategory::not_recorded};
  return stretch.node < 0 ? unrecorded : graph(stretch.rank).nodes[stretch.node];
}

const Label& JobModel::label_of(const Stretch& stretch) const {
  static const Label unrecorded{.name = "before the recording began"};
  return stretch.node < 0 ? unrecorded : graph(stretch.rank).label_of(node_of(stretch));
}

std::vector<Stretch> JobModel::stretches(const TaskFilter& wanted) const {
  std::vector<Stretch> found;
  for (const Stretch& stretch : critical_path) {
    if (stretch.node >= 0 && wanted(stretch.rank, node_of(stretch))) found.push_back(stretch);
  }
  return found;
}

LabelTimes JobModel::time_by_label(std::span<const Stretch> some) const {
  LabelTimes times;
  for (const Stretch& stretch : some) times[&label_of(stretch)] += stretch.length();
  return times;
}

/// The median over each rank's usual steps, and the mean of that over the ranks.
double JobModel::gain_between(const std::vector<StepSpans>& before,
                              const std::vector<StepSpans>& after) const {
  double share = 0;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    std::vector<double> shares;
    for (std::size_t i = 0; i < steps[rank].size(); ++i) {
      const double length = steps[rank][i].length();
      if (length > 0 && is_usual(rank, steps[rank][i]))
        shares.push_back((before[rank][i].length() - after[rank][i].length()) / length);
    }
    share += shares.empty() ? 0 : median(shares) / ranks.size();
  }
  return std::round(std::min(share, 1.0) * usual_step_ns());
}

double JobModel::gain_of(const ReplayScenario& scenario) const {
  const double alone = gain_between(replayed_, replay(ranks, scenario));
  if (!claimed_ || !is_notable(alone)) return alone;
  return std::min(alone, gain_between(replayed_as_claimed_, replay(ranks, *claimed_ + scenario)));
}

void JobModel::claim(const ReplayScenario& scenario) {
  claimed_ = claimed_ ? *claimed_ + scenario : scenario;
  replayed_as_claimed_ = replay(ranks, *claimed_);
}

std::string JobModel::of_each_step(double time_ns) const {
  return fmt::format(
      fmt::runtime(graph(reference).has_steps ? "{} of each {} step" : "{} of the recorded {}"),
      show(Unit::nanoseconds, time_ns), show(Unit::nanoseconds, usual_step_ns()));
}

std::string JobModel::name_of_ranks(const std::vector<std::size_t>& some) const {
  std::vector<std::string> numbers;
  numbers.reserve(some.size());
  for (const std::size_t rank : some)
    numbers.push_back(std::to_string(ranks[rank]->rank.value_or(0)));
  return fmt::format("{}{} {}", ranks[0]->is_device ? "device" : "rank", some.size() > 1 ? "s" : "",
                     some_of(numbers, 8));
}

void JobModel::find_missing_ranks() {
  double matched = 0, all = 0;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const Calls& calls = ranks[rank]->calls;
    bool communicates = false, has_partner = false;
    for (const Call& call : calls.calls) {
      if (calls.kinds[call.kind].collective == kPeerCopy) continue;
      communicates = true;
      has_partner |= call.match >= 0;
      all += call.time_ns;
      matched += call.match >= 0 ? call.time_ns : 0;
    }
    if (communicates && !has_partner && ranks.size() > 1) unmatched_ranks.push_back(rank);
  }
  if (all == 0) return;
  int needed = ranks[0]->world_size.value_or(2);
  for (const CallKind& kind : ranks[0]->calls.kinds) needed = std::max(needed, kind.group_size);
  if (needed > std::ssize(ranks)) {
    missing_ranks = ranks[0]->world_size || needed > 2
                        ? fmt::format("Only {} of {} ranks {} here", ranks.size(), needed,
                                      ranks.size() == 1 ? "is" : "are")
                        : "Only one rank is here";
  }
  if (!unmatched_ranks.empty()) {
    missing_ranks +=
        fmt::format("{} collective of {} could be matched",
                    missing_ranks.empty() ? "No" : ", and no", name_of_ranks(unmatched_ranks));
  } else if (missing_ranks.empty() && needed > 1 && matched < kLeastMatchedShare * all) {
    missing_ranks = "Many collectives could not be matched across ranks";
  }
}

ReplayScenario without(TaskFilter tasks) {
  return {[tasks = std::move(tasks)](std::size_t rank, const Node& task) {
    return tasks(rank, task) ? 0.0 : 1.0;
  }};
}

}  // namespace overlap::traces
