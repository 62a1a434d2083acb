#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>

#include "traces/diagnosis/advice.h"
#include "traces/diagnosis/causes.h"
#include "traces/diagnosis/wording.h"

namespace overlap::traces {
namespace {

/// A rank stands out if it causes this share of the waiting in every usual step.
constexpr double kLeastShareOfWaiting = 2.0 / 3;

/// The calls in which a rank waited for others in one step.
std::vector<Stretch> waits_in(const JobModel& job, std::size_t rank, std::int32_t step,
                              bool paired) {
  const Calls& calls = job.ranks[rank]->calls;
  std::vector<Stretch> waits;
  for (std::int32_t i = 0; i < std::ssize(job.graph(rank).nodes); ++i) {
    const Node& node = job.graph(rank).nodes[i];
    if (!node.opens_call || node.step != step) continue;
    const double waited = calls.calls[node.call].waiting_ns;
    if (waited > 0 && calls.kind_of(node.call).is_paired() == paired)
      waits.push_back({rank, i, node.start, node.start + waited});
  }
  return waits;
}

LocatedFinding waiting_finding(const JobModel& job, Finding finding, const Evidence& evidence) {
  const bool paired = finding.cause == Cause::pipeline_wait;
  std::vector<Stretch> places = waits_in(job, job.reference, job.usual_step().step, paired);
  if (!places.empty()) finding.where = job.locate(places).where;
  advise(finding, evidence);
  return {std::move(finding), std::move(places)};
}

/// The rank that the others wait for, though it has no more work than they.
std::optional<std::size_t> always_last(const JobModel& job, const TaskFilter& in_usual_step) {
  std::map<std::int32_t, std::map<std::size_t, double>> caused;  // by step and rank
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
    const Calls& calls = job.ranks[rank]->calls;
    for (const Node& node : job.graph(rank).nodes) {
      if (!node.opens_call || !in_usual_step(rank, node)) continue;
      if (const Call& call = calls.calls[node.call]; call.waiting_ns > 0)
        caused[node.step][job.paths.last_to_arrive(call)] += call.waiting_ns;
    }
  }
  std::optional<std::size_t> last;
  for (const auto& [step, by_rank] : caused) {
    const auto [rank, most] =
        *std::ranges::max_element(by_rank, {}, [](auto& own) { return own.second; });
    double total = 0;
    for (const auto& [other, time] : by_rank) total += time;
    if (most < kLeastShareOfWaiting * total || last.value_or(rank) != rank) return {};
    last = rank;
  }
  return last;
}

/// Each rank's compute in each usual step, over its own mean. Other steps have 0.
std::vector<double> relative_loads(const Graph& graph, const std::vector<bool>& is_usual) {
  std::vector<double> loads(graph.steps.size());
  double total = 0;
  for (const Node& node : graph.nodes) {
    if (node.category != TimeCategory::compute || node.step < 0 || !is_usual[node.step]) continue;
    loads[node.step] += node.length() - node.slowed;
    total += node.length() - node.slowed;
  }
  const auto steps = static_cast<double>(std::ranges::count(is_usual, true));
  for (double& load : loads) load *= steps / std::max(total, 1.0);
  return loads;
}

/// A step's load varies alike on all ranks of a stage. Coming evenly to each collective is not
/// enough, since a rank goes on computing while its calls run.
ReplayScenario even_loads(const JobModel& job, const PipelineStages& stages,
                          const std::vector<std::vector<bool>>& is_usual) {
  const auto scales = std::make_shared<std::vector<std::vector<double>>>(job.ranks.size());
  for (const std::vector<std::size_t>& stage : stages) {
    std::map<std::pair<std::string, int>, std::vector<double*>> by_step;  // name, and repeat
    for (const std::size_t rank : stage) {
      if (!job.graph(rank).has_steps) continue;
      (*scales)[rank] = relative_loads(job.graph(rank), is_usual[rank]);
      std::map<std::string, int> seen;
      for (std::size_t step = 0; step < (*scales)[rank].size(); ++step) {
        const std::string& name = job.ranks[rank]->step_names[step];
        std::vector<double*>& peers = by_step[{name, seen[name]++}];
        if ((*scales)[rank][step] > 0) peers.push_back(&(*scales)[rank][step]);
      }
    }
    for (const auto& [step, loads] : by_step) {
      double even = 0;
      for (const double* load : loads) even += *load / loads.size();
      for (double* load : loads) *load = even / *load;
    }
  }
  return {[scales](std::size_t rank, const Node& task) {
    const std::vector<double>& own = (*scales)[rank];
    const bool applies = task.category == TimeCategory::compute && task.step >= 0 && !own.empty();
    return applies && own[task.step] > 0 ? own[task.step] : 1;
  }};
}

LocatedFinding uneven_arrival(const JobModel& job, const PipelineStages& stages) {
  std::vector<std::vector<bool>> is_usual(job.ranks.size());
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
    is_usual[rank].resize(job.graph(rank).steps.size());
    for (const StepSpan& step : job.steps[rank])
      is_usual[rank][step.step] = job.is_usual(rank, step);
  }
  const TaskFilter in_usual_step = [&](std::size_t rank, const Node& call) {
    return call.step >= 0 && is_usual[rank][call.step];
  };
  const double gain = job.gain_of(even_loads(job, stages, is_usual) +
                                  ReplayScenario{.arrives_evenly = in_usual_step});
  if (!job.is_beyond_noise_of_compute(gain)) return {};
  Finding finding{Cause::uneven_arrival, gain,
                  fmt::format("Ranks wait for each other, and the late one changes: {}.",
                              job.of_each_step(gain))};
  if (const std::optional<std::size_t> last = always_last(job, in_usual_step)) {
    finding.cause = Cause::straggler;
    finding.text = fmt::format("The others wait for {}, which has no more work than they: {}.",
                               job.name_of_ranks({*last}), job.of_each_step(gain));
    finding.rank = job.ranks[*last]->rank;
    finding.reason = FindingReason::unknown;
  }
  return waiting_finding(job, finding, {});
}

/// No schedule is without a bubble, so the gain is that of halving it.
LocatedFinding pipeline_wait(JobModel& job, bool is_pipeline) {
  const double all = job.gain_of({.no_pipeline_waits = true});
  if (!job.is_notable(all)) return {};
  job.claim({.no_pipeline_waits = true});
  Finding finding{Cause::pipeline_wait, is_pipeline ? std::round(all / 2) : all};
  const std::string gain = job.of_each_step(finding.gain_ns);
  finding.text = is_pipeline
                     ? fmt::format("The pipeline's bubble is {}, and halving it would gain {}.",
                                   show(Unit::nanoseconds, all), gain)
                     : fmt::format("Sends and receives wait for their partners: {}.", gain);
  return waiting_finding(job, finding, is_pipeline ? Evidence{Fact::pipeline} : Evidence());
}

}  // namespace

LocatedFindings find_waiting(JobModel& job, const PipelineStages& stages) {
  if (job.ranks.size() == 1) return {};
  return {pipeline_wait(job, stages.size() > 1), uneven_arrival(job, stages)};
}

}  // namespace overlap::traces
