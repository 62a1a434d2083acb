#include "traces/replay/replay.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace overlap::traces {
namespace {

template <class EndOf>
StepSpans steps_by(const Graph& graph, EndOf end_of) {
  if (graph.nodes.empty()) return {};
  std::vector<double> ends(graph.steps.size(), -INFINITY);
  const Node& first = graph.nodes[std::max(graph.lead_in, 0)];
  double reach = first.start;
  bool stepping = false;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (!node.is_work()) continue;
    stepping = stepping || node.step >= 0;
    if (node.step >= 0) ends[node.step] = std::max(ends[node.step], end_of(i));
    if (!stepping) reach = std::max(reach, end_of(i));
  }
  StepSpans steps;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (std::isinf(ends[i])) continue;
    const Graph::Marks& marks = graph.steps[i];
    const double start = marks.start < 0 ? reach : std::max(reach, end_of(marks.start));
    reach = std::max({start, ends[i], marks.end < 0 ? start : end_of(marks.end)});
    steps.emplace_back(start, reach);
  }
  return steps;
}

/// Ranks' clocks need not agree: a collective's times are all kept as shifts from the recorded
/// moment at which its last rank came.
class Replay {
 public:
  Replay(const JobRanks& job, const Supposition& supposed)
      : job_(job), supposed_(supposed), starts_(job.size()) {
    for (std::size_t rank = 0; rank < job.size(); ++rank) {
      starts_[rank].reserve(job[rank]->graph.nodes.size());
      runnable_.push_back(rank);
      for (const Call& call : job[rank]->calls.calls) {
        if (call.meeting >= std::ssize(meetings_)) meetings_.resize(call.meeting + 1);
        if (call.meeting >= 0) ++meetings_[call.meeting].expected;
      }
    }
  }

  std::vector<double> run() && {
    while (!runnable_.empty() || !blocking_.empty()) {
      if (runnable_.empty()) {
        // Only calls that were matched wrongly wait for each other.
        open(meetings_[blocking_.back()]);
        blocking_.pop_back();
      } else {
        const std::size_t rank = runnable_.back();
        runnable_.pop_back();
        advance(rank);
      }
    }
    std::vector<double> steps;
    for (std::size_t rank = 0; rank < job_.size(); ++rank) {
      steps.push_back(mean_length(
          steps_by(job_[rank]->graph, [&](std::size_t node) { return end_of(rank, node); })));
    }
    return steps;
  }

 private:
  struct Meeting {
    int expected = 0, arrived = 0;
    double last = -INFINITY, last_awaited = -INFINITY, sum = 0;
    bool is_open = false;
    std::vector<std::size_t> blocked;
  };

  const Call* matched_call(std::size_t rank, const Node& node) const {
    const Call* call = node.opens_call ? &job_[rank]->calls.calls[node.call] : nullptr;
    return call != nullptr && call->meeting >= 0 ? call : nullptr;
  }

  /// A transfer counts from the last arrival. But ranks that are supposed punctual still leave the
  /// previous collective one by one.
  double waiting_in(const Node& node, const Call& call) const {
    const bool punctual = supposed_.even_arrival || !supposed_.not_awaited.empty();
    return std::min<double>(punctual ? call.waiting_ns : call.early_ns, node.end - node.start);
  }

  double end_of(std::size_t rank, std::size_t index) const {
    const Node& node = job_[rank]->graph.nodes[index];
    const double start = starts_[rank][index];
    const double length = node.end - node.start;
    if (node.kind != SpanKind::communication)
      return start + length - (supposed_.no_interference ? node.slowed : 0);
    const double scale = supposed_.transfer ? supposed_.transfer(rank, node) : 1;
    const Call* call = matched_call(rank, node);
    if (call == nullptr) return start + scale * length;
    const Meeting& meeting = meetings_[call->meeting];
    const double waited = waiting_in(node, *call);
    double shift = meeting.last;
    if (job_[rank]->calls.kinds[call->kind].is_paired()) {
      if (supposed_.no_pipeline_waits) return start + scale * (length - waited);
    } else if (supposed_.even_arrival) {
      shift = meeting.sum / meeting.arrived;
    } else if (std::isfinite(meeting.last_awaited)) {
      shift = meeting.last_awaited;
    }
    return node.start + waited + shift + scale * (length - waited);
  }

  void open(Meeting& meeting) {
    meeting.is_open = true;
    runnable_.insert(runnable_.end(), meeting.blocked.begin(), meeting.blocked.end());
    meeting.blocked = {};
  }

  void arrive(std::size_t rank, const Node& node, const Call& call) {
    Meeting& meeting = meetings_[call.meeting];
    if (meeting.is_open) return;
    const double shift = starts_[rank].back() - node.start - waiting_in(node, call);
    meeting.last = std::max(meeting.last, shift);
    if (supposed_.not_awaited.empty() || !supposed_.not_awaited[rank])
      meeting.last_awaited = std::max(meeting.last_awaited, shift);
    meeting.sum += shift;
    if (++meeting.arrived == meeting.expected) open(meeting);
  }

  /// Until it needs the end of a collective to which not all have come.
  void advance(std::size_t rank) {
    const Graph& graph = job_[rank]->graph;
    for (std::size_t index = starts_[rank].size(); index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      const std::span<const Edge> edges = graph.edges_into(index);
      double start = edges.empty() ? node.start : -INFINITY;
      for (const Edge& edge : edges) {
        const Call* call = matched_call(rank, graph.nodes[edge.from]);
        if (call != nullptr && !meetings_[call->meeting].is_open) {
          meetings_[call->meeting].blocked.push_back(rank);
          blocking_.push_back(call->meeting);
          return;
        }
        const double lag = edge.of_host && supposed_.instant_host ? 0 : edge.lag;
        start = std::max(start, end_of(rank, edge.from) + lag);
      }
      starts_[rank].push_back(start);
      if (const Call* call = matched_call(rank, node)) arrive(rank, node, *call);
    }
  }

  const JobRanks& job_;
  const Supposition& supposed_;
  std::vector<std::vector<double>> starts_;  // by rank, of its nodes so far
  std::vector<Meeting> meetings_;
  std::vector<std::size_t> runnable_;
  std::vector<std::int32_t> blocking_;
};

}  // namespace

StepSpans recorded_steps(const Graph& graph) {
  return steps_by(graph, [&](std::size_t node) { return graph.nodes[node].end; });
}

double mean_length(const StepSpans& steps) {
  double total = 0;
  for (const auto& [start, end] : steps) total += end - start;
  return steps.empty() ? 0 : total / steps.size();
}

std::vector<double> replay(const JobRanks& job, const Supposition& supposed) {
  return Replay(job, supposed).run();
}

}  // namespace overlap::traces
