#include "traces/replay/replay.h"

#include <algorithm>
#include <cmath>

namespace overlap::traces {
namespace {

template <class EndOf>
StepSpans steps_by(const Graph& graph, EndOf end_of) {
  if (graph.nodes.empty()) return {};
  std::vector<StepSpan> last_work(graph.steps.size(), {.end = -INFINITY});
  double reach = graph.nodes[std::max(graph.lead_in, 0)].start;
  bool stepping = false;
  for (std::int32_t i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& node = graph.nodes[i];
    if (!node.is_work()) continue;
    const double end = end_of(i);
    stepping = stepping || node.step >= 0;
    if (node.step >= 0 && end >= last_work[node.step].end)
      last_work[node.step] = {node.step, i, 0, end};
    if (!stepping) reach = std::max(reach, end);
  }
  StepSpans steps;
  for (StepSpan step : last_work) {
    if (std::isinf(step.end)) continue;
    const Graph::Marks& marks = graph.steps[step.step];
    step.start = marks.start < 0 ? reach : std::max(reach, end_of(marks.start));
    if (marks.end >= 0 && end_of(marks.end) > step.end) {
      step.last = marks.end;
      step.end = end_of(marks.end);
    }
    reach = step.end = std::max(step.start, step.end);
    steps.push_back(step);
  }
  return steps;
}

/// Ranks' clocks need not agree: a collective's times are all kept as shifts from the recorded
/// moment at which its last rank came.
class Replay {
 public:
  Replay(const JobRanks& job, const ReplayScenario& scenario)
      : job_(job), scenario_(scenario), times_(job.size()) {
    for (std::size_t rank = 0; rank < job.size(); ++rank) {
      times_[rank].reserve(job[rank]->graph.nodes.size());
      runnable_.push_back(rank);
      for (const Call& call : job[rank]->calls.calls) {
        if (call.match >= std::ssize(rendezvous_)) rendezvous_.resize(call.match + 1);
        if (call.match >= 0) ++rendezvous_[call.match].expected;
      }
    }
    while (!runnable_.empty() || !blocking_.empty()) {
      if (runnable_.empty()) {
        // Only calls that were matched wrongly wait for each other.
        open(rendezvous_[blocking_.back()]);
        blocking_.pop_back();
      } else {
        const std::size_t rank = runnable_.back();
        runnable_.pop_back();
        advance(rank);
      }
    }
  }

  std::vector<StepSpans> steps() const {
    std::vector<StepSpans> steps;
    for (std::size_t rank = 0; rank < job_.size(); ++rank) {
      steps.push_back(
          steps_by(job_[rank]->graph, [&](std::size_t node) { return end_of(rank, node); }));
    }
    return steps;
  }

  /// It needs nothing of other ranks, so they may be moved one by one.
  void move_rank(std::size_t rank) const {
    Graph& graph = job_[rank]->graph;
    auto gradient = graph.gradients.begin();
    double ready = -INFINITY;
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      Node& node = graph.nodes[index];
      const Call* matched = matched_call(rank, node);
      const double end = end_of(rank, index);
      const double start =
          matched != nullptr ? times_[rank][index] : end - scale_of(rank, node) * node.length();
      if (node.opens_call) move_call(job_[rank]->calls.calls[node.call], node, start, end);
      if (node.category == TimeCategory::compute) {
        // A gradient is ready when its kernel has ended, or when the host has come to it.
        for (; gradient != graph.gradients.end() && gradient->ready <= node.start; ++gradient)
          gradient->ready = std::isinf(ready) ? start : std::min(ready, start);
        ready = std::max(ready, end);
      }
      node.start = start;
      node.end = end;
    }
    for (; gradient != graph.gradients.end() && !std::isinf(ready); ++gradient)
      gradient->ready = ready;
  }

 private:
  /// Its transfer stays, so what it has grown by is waiting.
  static void move_call(Call& call, const Node& first, double start, double end) {
    const std::int64_t later = std::llround(start - first.start);
    const std::int64_t longer = std::llround(end - start - first.length());
    call.start_ns += later;
    call.end_ns += later + longer;
    call.time_ns += longer;
    if (call.match < 0) return;
    call.early_ns = std::max<std::int64_t>(call.early_ns + longer, 0);
    call.waiting_ns = std::clamp<std::int64_t>(call.waiting_ns + longer, 0, call.early_ns);
  }

  /// The arrivals at one matched collective.
  struct Rendezvous {
    int expected = 0, arrived = 0;
    double last = -INFINITY, sum = 0;
    bool is_open = false, is_even = true;
    std::vector<std::size_t> blocked;
  };

  const Call* matched_call(std::size_t rank, const Node& node) const {
    const Call* call = node.opens_call ? &job_[rank]->calls.calls[node.call] : nullptr;
    return call != nullptr && call->match >= 0 && !is_left_out(rank, node) ? call : nullptr;
  }

  bool is_left_out(std::size_t rank, const Node& node) const {
    return node.category == TimeCategory::transfer && scenario_.leaves_out &&
           scenario_.leaves_out(rank, node);
  }

  double scale_of(std::size_t rank, const Node& node) const {
    if (is_left_out(rank, node)) return 0;
    return scenario_.scale ? scenario_.scale(rank, node) : 1;
  }

  /// A transfer counts from the last arrival. But ranks that come evenly still leave the previous
  /// collective one by one.
  double waiting_in(const Node& node, const Call& call) const {
    return std::min<double>(scenario_.arrives_evenly ? call.waiting_ns : call.early_ns,
                            node.length());
  }

  double end_of(std::size_t rank, std::size_t index) const {
    const Node& node = job_[rank]->graph.nodes[index];
    const Call* call = matched_call(rank, node);
    if (call == nullptr) return times_[rank][index];
    if (call->leaves_before_all_came())
      return times_[rank][index] + scale_of(rank, node) * node.length();
    const Rendezvous& all = rendezvous_[call->match];
    const double waited = waiting_in(node, *call);
    const double transfer = scale_of(rank, node) * (node.length() - waited);
    const bool paired = job_[rank]->calls.kinds[call->kind].is_paired();
    if (paired && scenario_.no_pipeline_waits) return times_[rank][index] + transfer;
    const double shift = all.is_even && !paired ? all.sum / all.arrived : all.last;
    return node.start + waited + shift + transfer;
  }

  void open(Rendezvous& all) {
    all.is_open = true;
    runnable_.insert(runnable_.end(), all.blocked.begin(), all.blocked.end());
    all.blocked = {};
  }

  void arrive(std::size_t rank, const Node& node, const Call& call, double start) {
    Rendezvous& all = rendezvous_[call.match];
    if (all.is_open) return;
    const double shift = start - node.start -
                         (call.leaves_before_all_came() ? call.early_ns : waiting_in(node, call));
    all.last = std::max(all.last, shift);
    all.sum += shift;
    all.is_even &= scenario_.arrives_evenly && scenario_.arrives_evenly(rank, node);
    if (++all.arrived == all.expected) open(all);
  }

  /// Until it needs the end of a collective to which not all have come.
  void advance(std::size_t rank) {
    const Graph& graph = job_[rank]->graph;
    for (std::size_t index = times_[rank].size(); index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      std::span<const Edge> edges = graph.edges_into(index);
      // On the host, a second edge is from the work that it waits for.
      if (node.lane == kHostLane && edges.size() > 1 && scenario_.skips_wait &&
          scenario_.skips_wait(rank, node))
        edges = edges.first(1);
      double start = edges.empty() ? node.start : -INFINITY;
      for (const Edge& edge : edges) {
        const Node& before = graph.nodes[edge.from];
        if (before.lane != node.lane && edges.size() > 1 && is_left_out(rank, before)) continue;
        const Call* call = matched_call(rank, before);
        if (call != nullptr && !call->leaves_before_all_came() &&
            !rendezvous_[call->match].is_open) {
          rendezvous_[call->match].blocked.push_back(rank);
          blocking_.push_back(call->match);
          return;
        }
        start = std::max(start, end_of(rank, edge.from) + edge.lag);
      }
      if (std::isinf(start)) start = times_[rank].back();
      const Call* call = matched_call(rank, node);
      times_[rank].push_back(call != nullptr ? start
                                             : start + scale_of(rank, node) * node.length());
      if (call != nullptr) arrive(rank, node, *call, start);
    }
  }

  const JobRanks& job_;
  const ReplayScenario& scenario_;
  /// By rank, the ends of its nodes so far. For a matched call, which others may prolong, its
  /// start.
  std::vector<std::vector<double>> times_;
  std::vector<Rendezvous> rendezvous_;
  std::vector<std::size_t> runnable_;
  std::vector<std::int32_t> blocking_;
};

TaskFilter either(const TaskFilter& a, const TaskFilter& b) {
  if (!a || !b) return a ? a : b;
  return [a, b](std::size_t rank, const Node& task) { return a(rank, task) || b(rank, task); };
}

}  // namespace

StepSpans recorded_steps(const Graph& graph) {
  return steps_by(graph, [&](std::size_t node) { return graph.nodes[node].end; });
}

ReplayScenario operator+(const ReplayScenario& a, const ReplayScenario& b) {
  return {[a, b](std::size_t rank, const Node& task) {
            return (a.scale ? a.scale(rank, task) : 1) * (b.scale ? b.scale(rank, task) : 1);
          },
          either(a.skips_wait, b.skips_wait), either(a.arrives_evenly, b.arrives_evenly),
          a.no_pipeline_waits || b.no_pipeline_waits, either(a.leaves_out, b.leaves_out)};
}

std::vector<StepSpans> replay(const JobRanks& job, const ReplayScenario& scenario) {
  return Replay(job, scenario).steps();
}

void move_as_replayed(const JobRanks& job, const ReplayScenario& scenario) {
  const Replay replayed(job, scenario);
  for (std::size_t rank = 0; rank < job.size(); ++rank) replayed.move_rank(rank);
}

}  // namespace overlap::traces
