#include "traces/diagnosis/job_view.h"

#include <fmt/format.h>

#include <algorithm>

namespace overlap::traces {
namespace {

RankLoad load_of(const Graph& graph) {
  const StepSpans steps = recorded_steps(graph);
  const double count = std::max<double>(steps.size(), 1);
  const IdleTimes& idle = graph.idle_in_steps;
  RankLoad load{
      .step = mean_length(steps),
      .idle = {idle.input / count, idle.sync / count, idle.launch / count, idle.other / count},
      .steps = steps.size()};
  Coverage compute;
  for (const Node& node : graph.nodes) {
    if (node.kind != SpanKind::compute || node.step < 0) continue;
    compute.add(std::llround(node.start), std::llround(node.end));
    load.kernels += 1 / count;
  }
  load.compute = compute.length() / count;
  return load;
}

double mean_of_awaited(const std::vector<double>& steps, const std::vector<bool>& not_awaited) {
  std::vector<double> counted;
  for (std::size_t rank = 0; rank < steps.size(); ++rank) {
    if (not_awaited.empty() || !not_awaited[rank]) counted.push_back(steps[rank]);
  }
  return mean(counted);
}

}  // namespace

JobView::JobView(const JobRanks& job) : ranks(job), replayed(replay(job, {})) {
  for (const RankRecord* rank : job) {
    const Graph& graph = rank->graph;
    recorded_step += loads.emplace_back(load_of(graph)).step / job.size();
    if (graph.unrecorded > 0)
      unrecorded_share = std::max(unrecorded_share, graph.unrecorded / graph.span);
  }
}

double JobView::step_if(const Supposition& supposed) const {
  return mean_of_awaited(replay(ranks, supposed), supposed.not_awaited);
}

double JobView::gain_of(const Supposition& supposed, const Supposition& before) const {
  const double from = before.not_awaited.empty() ? mean_of_awaited(replayed, supposed.not_awaited)
                                                 : step_if(before);
  return std::round(from - step_if(supposed));
}

std::string JobView::of_each_step(double time_ns) const {
  return fmt::format(fmt::runtime(has_steps() ? "{} of each {} step" : "{} of the recorded {}"),
                     show(Unit::nanoseconds, time_ns), show(Unit::nanoseconds, recorded_step));
}

std::string JobView::name_of_rank(std::size_t index) const {
  return fmt::format("{} {}", ranks[index]->is_device ? "device" : "rank",
                     ranks[index]->rank.value_or(0));
}

std::string JobView::missing_ranks() const {
  int needed = ranks[0]->world_size.value_or(0);
  for (const CallKind& kind : ranks[0]->calls.kinds) needed = std::max(needed, kind.group_size);
  if (needed > std::ssize(ranks)) {
    return fmt::format("Only {} of {} ranks {} here", ranks.size(), needed,
                       ranks.size() == 1 ? "is" : "are");
  }
  double matched = 0, all = 0;
  for (const RankRecord* rank : ranks) {
    for (const Call& call : rank->calls.calls) {
      if (rank->calls.kinds[call.kind].collective == kPeerCopy) continue;
      all += call.time_ns;
      matched += call.meeting >= 0 ? call.time_ns : 0;
    }
  }
  if (matched >= 0.8 * all) return {};
  return ranks.size() == 1 ? "Only one rank is here"
                           : "Many collectives could not be matched across ranks";
}

}  // namespace overlap::traces
