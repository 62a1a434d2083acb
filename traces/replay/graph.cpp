#include "traces/replay/graph.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include <cmath>
#include "traces/replay/idle.h"
#include "traces/replay/replay.h"
#include "traces/replay/stream_waits.h"

namespace overlap::traces {
namespace {

/// First work that waits this long after its launch stood behind work that was not recorded.
constexpr double kLeadInNs = 1e6;
constexpr int kFewestHoles = 20;
constexpr double kLeastShareOfHoles = 0.05;

/// What a device takes to start work, once it can. One figure each stands for all of its gaps.
struct Latencies {
  float after_previous = 0, after_launch = 0, after_wait = 0;
};

Latencies typical_latencies(const Queue& queue, const WorkWaits& waits) {
  Columns gaps(3);
  auto wait = waits.begin();
  for (std::int32_t i = 0; i < std::ssize(queue.work); ++i) {
    const Queue::Work& work = queue.work[i];
    std::array<double, 3> ready{work.previous < 0 ? -INFINITY : queue.work[work.previous].end,
                                work.launch == nullptr ? -INFINITY : work.issued, -INFINITY};
    for (; wait != waits.end() && wait->first == i; ++wait)
      ready[2] = std::max(ready[2], queue.work[wait->second].end);
    const std::size_t last = std::ranges::max_element(ready) - ready.begin();
    const double gap = work.start - ready[last];
    // Just after its launch, work is still on its way.
    if (last != 1 && ready[last] - ready[1] < kPromptNs) continue;
    if (gap >= 0 && gap <= (last == 0 || work.launch == nullptr ? kPromptNs : kWakingNs))
      gaps[last].push_back(gap);
  }
  const auto typical = [](const std::vector<double>& all) {
    return all.empty() ? 0 : static_cast<float>(mean(all));
  };
  return {typical(gaps[0]), gaps[1].empty() ? 0 : static_cast<float>(median(gaps[1])),
          typical(gaps[2])};
}

/// For each piece of work, how long it stood ready with nothing to hold it up. Empty unless that is
/// so common that kernels must be missing: traces get thinned, and GPUs shared.
std::vector<float> unrecorded_work(const Queue& queue, const WorkWaits& waits) {
  std::vector<float> before(queue.work.size());
  double idle = 0, reach = 0;
  int gaps = 0;
  auto wait = waits.begin();
  for (std::int32_t i = 0; i < std::ssize(queue.work); ++i) {
    const Queue::Work& work = queue.work[i];
    double ready = std::max(work.issued, work.previous < 0 ? 0 : queue.work[work.previous].end);
    for (; wait != waits.end() && wait->first == i; ++wait)
      ready = std::max(ready, queue.work[wait->second].end);
    if (work.start - ready > kWakingNs) before[i] = static_cast<float>(work.start - ready);
    if (const double gap = work.start - std::max(ready, reach); gap > kWakingNs) {
      idle += gap;
      ++gaps;
    }
    reach = std::max(reach, work.end);
  }
  return gaps >= kFewestHoles && idle > kLeastShareOfHoles * reach ? before : std::vector<float>();
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const DeviceTrace& trace)
      : trace_(trace),
        queue_(trace),
        host_(find_host_moments(trace, queue_)),
        waits_(find_stream_waits(trace, queue_)),
        latencies_(typical_latencies(queue_, waits_)),
        unrecorded_(unrecorded_work(queue_, waits_)),
        node_of_work_(queue_.work.size(), -1) {}

  Graph build() && {
    graph_.has_steps = std::ranges::any_of(trace_.steps.steps, &Step::has_work);
    for (const KernelSlowdown& kernel : trace_.slowdowns) {
      if (!(kernel.interval.low > 1)) continue;
      for (const Span* run : kernel.touched)
        lost_share_[run] = 1 - kernel.alone_ns / kernel.beside_ns;
    }
    graph_.nodes.reserve(queue_.work.size() + host_.moments.size());
    for (std::int32_t i = 0; i < std::ssize(queue_.work); ++i) {
      add_moments_until(queue_.work[i].start);
      add_work(i);
    }
    add_moments_until(INFINITY);
    graph_.edges.shrink_to_fit();
    for (const auto& [start, end] : host_.steps)
      graph_.steps.push_back({node_of_moment_[start], node_of_moment_[end]});
    if (!graph_.has_steps) graph_.steps = {{}};
    graph_.span = static_cast<double>(trace_.activity.last_ns - queue_.origin_ns);
    graph_.idle = idle_times(queue_, host_, {{0, graph_.span}});
    graph_.idle_in_steps = idle_times(queue_, host_, recorded_steps(graph_));
    return std::move(graph_);
  }

 private:
  std::int32_t add_node(Node node) {
    node.first_edge = static_cast<std::int32_t>(graph_.edges.size());
    graph_.nodes.push_back(node);
    return static_cast<std::int32_t>(graph_.nodes.size() - 1);
  }

  /// Into the last node. One from a node that is yet to come would contradict the recorded times.
  void add_edge(std::int32_t from, double lag, bool of_host = false) {
    if (from >= 0) graph_.edges.push_back({from, static_cast<float>(lag), of_host});
  }

  void add_moments_until(double time) {
    while (node_of_moment_.size() < host_.moments.size() &&
           host_.moments[node_of_moment_.size()].time <= time) {
      const HostMoment& moment = host_.moments[node_of_moment_.size()];
      const std::int32_t node = add_node({moment.time, moment.time});
      if (!node_of_moment_.empty()) add_edge(node_of_moment_.back(), moment.own, true);
      if (moment.awaited >= 0) add_edge(node_of_work_[moment.awaited], 0);
      node_of_moment_.push_back(node);
    }
  }

  Node node_for(std::int32_t index) {
    const Queue::Work& work = queue_.work[index];
    Node node{.start = work.start,
              .end = work.end,
              .step = graph_.has_steps ? work.step : 0,
              .call = trace_.call_of_work[index],
              .kind = work.span->kind,
              .phase = work.phase};
    node.opens_call = node.call == calls_;
    calls_ += node.opens_call ? 1 : 0;
    if (const auto lost = lost_share_.find(work.span); lost != lost_share_.end())
      node.slowed =
          static_cast<float>(lost->second * trace_.activity.comm.length_within(*work.span));
    if (const auto& gemm = trace_.timeline.detail_of(*work.span).gemm) {
      const auto [entry, added] = gemms_.try_emplace(*gemm, gemms_.size());
      if (added) graph_.gemms.push_back(*gemm);
      node.gemm = entry->second;
    }
    return node;
  }

  void add_work(std::int32_t index) {
    const Queue::Work& work = queue_.work[index];
    node_of_work_[index] = add_node(node_for(index));
    double ready = -INFINITY;
    if (work.previous >= 0) {
      ready = queue_.work[work.previous].end;
      // Since Hopper, a kernel may start while the one before it ends.
      add_edge(node_of_work_[work.previous],
               work.start < ready ? work.start - ready : latencies_.after_previous);
    }
    for (; next_wait_ < waits_.size() && waits_[next_wait_].first == index; ++next_wait_) {
      ready = std::max(ready, queue_.work[waits_[next_wait_].second].end);
      add_edge(node_of_work_[waits_[next_wait_].second], latencies_.after_wait);
    }
    const std::int32_t moment = host_.of_work[index];
    if (moment >= 0 && moment < std::ssize(node_of_moment_)) {
      graph_.has_launches = true;
      const bool leads_in = index == 0 && work.start - work.issued > kLeadInNs;
      if (leads_in) {
        graph_.lead_in = node_of_work_[0];
      } else {
        add_edge(node_of_moment_[moment], latencies_.after_launch);
      }
    } else if (work.start - ready > kPromptNs) {
      add_unrecorded_launch(work);
    }
    if (!unrecorded_.empty()) {
      for (std::size_t i = graph_.nodes.back().first_edge; i < graph_.edges.size(); ++i)
        graph_.edges[i].lag += unrecorded_[index];
      graph_.unrecorded += std::clamp<double>(work.start - reach_, 0, unrecorded_[index]);
    }
    reach_ = std::max(reach_, work.end);
  }

  /// It follows whatever happened last, at the recorded distance. If the device was idle, it can
  /// only have waited for the host.
  void add_unrecorded_launch(const Queue::Work& work) {
    const std::size_t ended = queue_.ended_by(work.start);
    std::int32_t from = ended > 0 ? node_of_work_[queue_.by_end[ended - 1]] : -1;
    if (from + 1 == std::ssize(graph_.nodes)) from = -1;
    if (!node_of_moment_.empty() && reach_ <= work.start &&
        (from < 0 || graph_.nodes[node_of_moment_.back()].end > graph_.nodes[from].end))
      from = node_of_moment_.back();
    if (from >= 0) add_edge(from, work.start - graph_.nodes[from].end, reach_ <= work.start);
  }

  const DeviceTrace& trace_;
  const Queue queue_;
  const HostMoments host_;
  const WorkWaits waits_;
  const Latencies latencies_;
  const std::vector<float> unrecorded_;
  Graph graph_;
  std::vector<std::int32_t> node_of_work_, node_of_moment_;
  std::unordered_map<const Span*, double> lost_share_;
  std::map<GemmSize, std::int32_t> gemms_;
  std::size_t next_wait_ = 0;
  std::int32_t calls_ = 0;
  double reach_ = -INFINITY;  // of the work so far
};

}  // namespace

Graph build_graph(const DeviceTrace& trace) {
  return trace.activity.work.empty() ? Graph() : GraphBuilder(trace).build();
}

}  // namespace overlap::traces
