#include "traces/replay/graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_map>

#include "support/encoding.h"
#include "traces/names.h"
#include "traces/replay/idle.h"
#include "traces/replay/stream_waits.h"

namespace overlap::traces {
namespace {

/// First work that waits this long after its launch stood behind work that was not recorded.
constexpr double kLeadInNs = 1e6;
/// With so many gaps, for so much of the time, kernels must be missing: traces get thinned.
constexpr int kFewestGaps = 20;
constexpr double kLeastShareOfGaps = 0.05;
/// Shorter runs of the host are joined to their neighbours, which keeps the graph small.
constexpr double kShortestHostTaskNs = 100e3;
/// A host that launches nothing for this long is busy with something else.
constexpr double kLongestLaunchNs = 500e3;
constexpr std::size_t kFewestLaunches = 16;  // in a step
/// A graph of this size has pages of its own, so its unused capacity takes no memory.
constexpr std::size_t kFewestNodesOnOwnPages = 100'000;
constexpr std::size_t kLongestKernelName = 160;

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

/// A slow host takes long over every launch, so the limit rises with the median time between them.
double longest_launch(const HostMoments& host) {
  std::vector<double> times;
  for (std::size_t i = 1; i < host.moments.size(); ++i) {
    if (host.moments[i].launches) times.push_back(host.moments[i].time - host.moments[i - 1].time);
  }
  const bool are_many =
      times.size() >= kFewestLaunches * std::max<std::size_t>(host.steps.size(), 1);
  return std::max(kLongestLaunchNs, are_many ? 2 * median(times) : 0);
}

/// One that is offloaded leaves the GPU nothing but copies, and the casts around them.
bool is_optimizer_on_gpu(const Queue& queue) {
  double compute = 0, copies = 0;
  for (const Queue::Work& work : queue.work) {
    if (work.phase != StepPhase::optimizer || work.span->kind == SpanKind::communication) continue;
    (work.span->kind == SpanKind::compute ? compute : copies) += work.end - work.start;
  }
  return compute > copies;
}

JobFeatures features_of(const DeviceTrace& trace, const Queue& queue) {
  const Timeline& timeline = trace.timeline;
  JobFeatures features{.on_cpu = timeline.on_cpu, .optimizer_on_gpu = is_optimizer_on_gpu(queue)};
  features.streams_are_threads =
      timeline.on_cpu || (trace.written_by_us && timeline.backend == "mpi");
  for (const std::string& name : timeline.names) {
    features.ddp |= name.starts_with("DistributedDataParallel");
    features.fsdp |= name.starts_with("FSDP::") || name.starts_with("FullyShardedDataParallel");
    features.fused_optimizer |= name.starts_with("aten::_fused_ada") ||
                                name.starts_with("aten::_fused_sgd") ||
                                name.starts_with("Optimizer.step#Fused") ||
                                name.find("FusedOptimizerTensorList") != name.npos;
    features.empties_cache |= name.find("_cuda_emptyCache") != name.npos;
    features.cuda_graphs |= name.starts_with("cudaGraphLaunch") ||
                            name.starts_with("cuGraphLaunch") || name.starts_with("hipGraphLaunch");
  }
  features.python_stacks = std::ranges::any_of(
      timeline.frames, [](const Frame& frame) { return frame.kind == FrameKind::python; });
  return features;
}

/// A gradient is ready once the compute that was launched before its mark has ended.
std::vector<Graph::Gradient> ready_gradients(const Timeline& timeline, const Queue& queue) {
  std::vector<GradientMark> marks = timeline.gradients;
  std::erase_if(marks,
                [&](auto& mark) { return std::ranges::count(queue.threads, mark.row) == 0; });
  std::ranges::stable_sort(marks, {}, &GradientMark::time_ns);
  std::vector<Graph::Gradient> gradients;
  auto next = queue.by_launch.begin();
  double ready = -INFINITY;
  for (const GradientMark& mark : marks) {
    const double time = queue.host_time(mark.time_ns);
    for (; next != queue.by_launch.end() && queue.work[*next].issued <= time; ++next) {
      const Queue::Work& work = queue.work[*next];
      if (work.span->kind == SpanKind::compute) ready = std::max(ready, work.end);
    }
    gradients.push_back({ready = std::max(ready, time), mark.bytes});
  }
  return gradients;
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const DeviceTrace& trace)
      : trace_(trace),
        queue_(trace),
        code_(trace.timeline, queue_.threads, trace.steps),
        host_(find_host_moments(trace, queue_, code_)),
        waits_(find_stream_waits(trace, queue_)),
        latencies_(typical_latencies(queue_, waits_)),
        longest_launch_(longest_launch(host_)),
        node_of_work_(queue_.work.size(), -1),
        host_labels_(2 * code_.sites.size(), -1) {}

  Graph build() && {
    graph_.origin_ns = queue_.origin_ns;
    graph_.lanes = {"host"};
    graph_.features = features_of(trace_, queue_);
    graph_.has_steps = std::ranges::any_of(trace_.steps.steps, &Step::has_work);
    for (const KernelSlowdown& kernel : trace_.slowdowns) {
      if (!(kernel.interval.low > 1)) continue;
      for (const Span* run : kernel.touched)
        lost_share_[run] = 1 - kernel.alone_ns / kernel.beside_ns;
    }
    for (const HostMoment& moment : host_.moments) {
      if (graph_.features.on_cpu && moment.was_blocked) true_ends_[moment.awaited] = moment.time;
    }
    // Growing would hold two copies at once, and what is not used takes no memory.
    graph_.nodes.reserve(2 * (queue_.work.size() + host_.moments.size()) + code_.runs.size());
    graph_.edges.reserve(2 * graph_.nodes.capacity());
    for (std::int32_t i = 0; i < std::ssize(queue_.work); ++i) {
      add_moments_until(queue_.work[i].start);
      add_work(i);
    }
    add_moments_until(INFINITY);
    for (const auto& [start, end] : host_.steps)
      graph_.steps.push_back({node_of_moment_[start], node_of_moment_[end]});
    if (!graph_.has_steps) graph_.steps = {{}};
    if (idle_gaps_ >= kFewestGaps && idle_in_gaps_ > kLeastShareOfGaps * reach_)
      graph_.missing_kernels_share = idle_in_gaps_ / reach_;
    graph_.gradients = ready_gradients(trace_.timeline, queue_);
    graph_.idle = idle_times(trace_, queue_, code_, host_);
    return std::move(graph_);
  }

 private:
  std::int32_t number_of(Label label) {
    const auto [entry, added] = labels_.try_emplace(label, labels_.size());
    if (added) graph_.labels.push_back(std::move(label));
    return entry->second;
  }

  std::int32_t add_node(Node node, std::span<const Edge> edges = {}) {
    node.first_edge = static_cast<std::int32_t>(graph_.edges.size());
    node.category = graph_.label_of(node).category;
    if (!graph_.has_steps) node.step = 0;
    graph_.nodes.push_back(node);
    // An edge from a node that is yet to come would contradict the recorded times.
    for (const Edge& edge : edges) {
      if (edge.from >= 0) graph_.edges.push_back(edge);
    }
    return static_cast<std::int32_t>(graph_.nodes.size() - 1);
  }

  std::int32_t host_label(std::int32_t number, bool launches) {
    std::int32_t& known = host_labels_[2 * number + (launches ? 1 : 0)];
    if (known >= 0) return known;
    const CallSite& site = code_.sites[number];
    Label label{TimeCategory::host, site.reason,  launches,       site.name, "",
                site.annotation,    site.callers, site.users_code};
    if (site.name.empty()) label.name = kNoRecordedCall;
    if (graph_.features.on_cpu && site.in_op && !site.communicates &&
        (site.reason == FindingReason::unknown || site.reason == FindingReason::optimizer)) {
      label = {.category = TimeCategory::compute, .name = site.name, .callers = site.callers};
    } else if (site.reason == FindingReason::optimizer && graph_.features.optimizer_on_gpu &&
               graph_.features.fused_optimizer) {
      // It already launches as little as it can, like any other op.
      label.reason = FindingReason::launches;
      label.launches = true;
    } else if (site.reason == FindingReason::unknown && (launches || !site.name.empty())) {
      const bool is_autograd = site.phase == StepPhase::backward && !site.users_code;
      label.launches = launches || is_autograd;
      label.reason = label.launches ? FindingReason::launches : FindingReason::cpu_work;
    }
    label.wrapper = site.wrapper;
    return known = number_of(std::move(label));
  }

  void add_host_node(Node node, std::int32_t awaited = -1) {
    // Work may be recorded as ending only after the host has gone on.
    const double lag = awaited < 0 ? 0 : std::min(node.start - graph_.nodes[awaited].end, 0.0);
    last_on_host_ =
        add_node(node, std::array<Edge, 2>{{{last_on_host_}, {awaited, static_cast<float>(lag)}}});
  }

  /// The host's own time up to a moment, as a task for each site that it stayed in.
  void add_host_tasks(double start, const HostMoment& moment) {
    const bool on_cpu = graph_.features.on_cpu;
    double begun = start, longest = -1, calls = 0;
    const HostCode::Run* main = &code_.runs[code_.run_at(queue_.trace_time(start))];
    const auto close = [&](double end) {
      const CallSite& in = code_.sites[main->site];
      const bool launches =
          on_cpu ? in.communicates || (!in.users_code && main->between_ops_ns < kLongestLaunchNs)
                 : moment.time - start < longest_launch_ ||
                       (moment.launches && in.in_op && end == moment.time);
      add_host_node({.start = begun,
                     .end = end,
                     .label = host_label(main->site, launches),
                     .step = moment.step,
                     .call = on_cpu && in.communicates ? moment.call : -1,
                     .recorded_calls = static_cast<std::uint16_t>(
                         std::min<double>(std::round(calls), UINT16_MAX)),
                     .phase = in.phase});
      begun = end;
      calls = 0;
      longest = -1;
    };
    double now = start;
    for (std::size_t i = code_.run_at(queue_.trace_time(start)); now < moment.time; ++i) {
      const HostCode::Run& run = code_.runs[i];
      const double end = run.end_ns == INT64_MAX
                             ? moment.time
                             : std::clamp(queue_.host_time(run.end_ns), now, moment.time);
      if (now > begun && std::max(now - begun, end - now) >= kShortestHostTaskNs) close(now);
      if (end - now > longest) {
        longest = end - now;
        main = &run;
      }
      calls += run.calls * (end - now) / (static_cast<double>(run.end_ns) - run.start_ns);
      now = end;
    }
    close(moment.time);
  }

  std::int32_t site_at(std::int64_t time_ns) const {
    return code_.runs[code_.run_at(time_ns)].site;
  }

  void add_moments_until(double time) {
    for (std::size_t i = node_of_moment_.size();
         i < host_.moments.size() && host_.moments[i].time <= time; ++i) {
      const HostMoment& moment = host_.moments[i];
      const double start = i == 0 ? moment.time : host_.moments[i - 1].time;
      if (!moment.was_blocked && (moment.time > start || i == 0)) add_host_tasks(start, moment);
      if (moment.awaited >= 0) {
        const std::int32_t site = site_at(queue_.trace_time((start + moment.time) / 2));
        add_host_node({.start = moment.time,
                       .end = moment.time,
                       .label = host_label(site, /*launches=*/true),
                       .step = moment.step},
                      node_of_work_[moment.awaited]);
      }
      if (moment.was_blocked) graph_.blocks.push_back(last_on_host_);
      node_of_moment_.push_back(last_on_host_);
    }
  }

  std::int32_t work_label(const Queue::Work& work) {
    const Span& span = *work.span;
    const std::int32_t number = work.launch == nullptr ? 0 : site_at(work.launch->start_ns);
    const auto [entry, added] = work_labels_.try_emplace(std::int64_t{span.name} << 32 | number, 0);
    if (!added) return entry->second;
    const CallSite& site = code_.sites[number];
    const std::string& name = trace_.timeline.names[span.name];
    const bool is_copy = span.kind == SpanKind::memory || is_peer_copy(name);
    constexpr std::array categories{TimeCategory::compute, TimeCategory::transfer,
                                    TimeCategory::copy};
    return entry->second = number_of(
               {.category = categories[static_cast<std::size_t>(span.kind)],
                .name = shortened(is_copy ? name : function_name(name), kLongestKernelName),
                .issuer = site.is_runtime_call ? site.annotation : site.name,
                .annotation = site.annotation,
                .callers = site.callers,
                .wrapper = site.wrapper});
  }

  Node node_for(const Queue::Work& work) {
    const auto [lane, is_new] = lanes_.try_emplace(work.span->row, graph_.lanes.size());
    if (is_new) graph_.lanes.push_back(trace_.timeline.rows[work.span->row].name);
    Node node{.start = work.start,
              .end = work.end,
              .label = work_label(work),
              .step = work.step,
              .call = work.call,
              .lane = static_cast<std::uint16_t>(std::min<std::size_t>(lane->second, UINT16_MAX)),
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

  /// The latest end of what `edges_` come from.
  double ready() const {
    double time = -INFINITY;
    for (const Edge& edge : edges_) {
      if (edge.from >= 0) time = std::max(time, graph_.nodes[edge.from].end);
    }
    return time;
  }

  /// Puts a task between `edges_` and the work that did not start when they allowed it to.
  void add_gap(const Node& work, Label label) {
    const Node gap{.start = ready(),
                   .end = work.start,
                   .label = number_of(std::move(label)),
                   .step = work.step,
                   .call = graph_.features.on_cpu ? work.call : -1,
                   .lane = work.lane};
    for (Edge& edge : edges_) edge.lag = 0;
    edges_ = {{add_node(gap, edges_)}};
  }

  /// Work with no recorded launch follows whatever happened last. If the device was idle, it can
  /// only have waited for the host.
  void follow_unrecorded_launch(const Node& work) {
    const std::size_t ended = queue_.ended_by(work.start);
    if (ended > 0) edges_.push_back({node_of_work_[queue_.by_end[ended - 1]]});
    if (reach_ <= work.start && last_on_host_ >= 0) edges_.push_back({last_on_host_});
    if (std::isinf(ready())) return;
    add_gap(work, {.category = TimeCategory::host, .name = "before an unrecorded launch"});
  }

  void add_work(std::int32_t index) {
    const Queue::Work& work = queue_.work[index];
    Node node = node_for(work);
    if (const auto end = true_ends_.find(index); end != true_ends_.end())
      node.end = std::clamp(end->second, node.start, node.end);
    edges_.clear();
    if (work.previous >= 0) {
      // Since Hopper, a kernel may start while the one before it ends.
      const auto after = static_cast<float>(work.start - queue_.work[work.previous].end);
      edges_.push_back(
          {node_of_work_[work.previous], after < 0 ? after : latencies_.after_previous});
    }
    for (; next_wait_ < waits_.size() && waits_[next_wait_].first == index; ++next_wait_)
      edges_.push_back({node_of_work_[waits_[next_wait_].second], latencies_.after_wait});
    const std::int32_t moment = host_.of_work[index];
    if (moment < 0 || moment >= std::ssize(node_of_moment_)) {
      if (work.start - ready() > kPromptNs) follow_unrecorded_launch(node);
    } else if (index == 0 && work.start - work.issued > kLeadInNs &&
               !graph_.features.streams_are_threads) {
      graph_.lead_in = static_cast<std::int32_t>(graph_.nodes.size());
    } else {
      graph_.has_launches = true;
      edges_.push_back({node_of_moment_[moment], latencies_.after_launch});
      if (graph_.features.streams_are_threads) {
        add_waking(node);
      } else if (work.start - ready() > kWakingNs) {
        add_late_start(node);
      }
    }
    node_of_work_[index] = add_node(node, edges_);
    reach_ = std::max(reach_, work.end);
  }

  /// A thread starts its work when it gets a core, so no one latency stands for all.
  void add_waking(const Node& work) {
    const auto delay = static_cast<float>(work.start - ready());
    if (delay > kWakingNs) {
      add_gap(work, {TimeCategory::host, FindingReason::launches, true, "waking a worker thread"});
      return;
    }
    for (Edge& edge : edges_) edge.lag = delay;
  }

  /// Launched work stood still with nothing to hold it up.
  void add_late_start(const Node& work) {
    if (const double idle = work.start - std::max(ready(), reach_); idle > kWakingNs) {
      idle_in_gaps_ += idle;
      ++idle_gaps_;
    }
    add_gap(work, {.name = "before " + graph_.label_of(work).name});
  }

  const DeviceTrace& trace_;
  const Queue queue_;
  const HostCode code_;
  const HostMoments host_;
  const WorkWaits waits_;
  const Latencies latencies_;
  const double longest_launch_;
  Graph graph_;
  std::vector<std::int32_t> node_of_work_, node_of_moment_;
  std::vector<Edge> edges_;  // into the work that is being added
  std::map<Label, std::int32_t> labels_;
  std::vector<std::int32_t> host_labels_;                       // by site, and whether it launches
  std::unordered_map<std::int64_t, std::int32_t> work_labels_;  // by name and site
  std::map<std::int32_t, std::size_t> lanes_;                   // by row
  std::unordered_map<const Span*, double> lost_share_;
  std::unordered_map<std::int32_t, double> true_ends_;  // of the work that gloo records late
  std::map<GemmSize, std::int32_t> gemms_;
  std::size_t next_wait_ = 0;
  std::int32_t calls_ = 0, last_on_host_ = -1;
  double reach_ = -INFINITY;  // of the work so far
  double idle_in_gaps_ = 0;
  int idle_gaps_ = 0;
};

}  // namespace

Graph build_graph(const DeviceTrace& trace) {
  if (trace.activity.work.empty()) return {};
  Graph graph = GraphBuilder(trace).build();
  if (graph.nodes.size() < kFewestNodesOnOwnPages) {
    graph.nodes.shrink_to_fit();
    graph.edges.shrink_to_fit();
  }
  return graph;
}

}  // namespace overlap::traces
