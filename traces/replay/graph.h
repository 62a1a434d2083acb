#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "traces/analysis/slowdown.h"
#include "traces/analysis/steps.h"
#include "traces/replay/labels.h"

/// One rank's trace as tasks, each with a label, and what each had to wait for.
namespace overlap::traces {

inline constexpr std::uint16_t kHostLane = 0;

/// A task: a device's work, some of the host's time, or a gap that the trace does not explain. A
/// moment on the host is a task of no length. Times are in nanoseconds from Graph::origin_ns.
struct Node {
  double start = 0, end = 0;  ///< as recorded
  std::int32_t first_edge = 0;
  std::int32_t label = 0;  ///< in Graph::labels
  std::int32_t step = -1;
  std::int32_t call = -1;  ///< in Calls::calls: its own, or the one that gloo spends this task on
  std::int32_t gemm = -1;  ///< in Graph::gemms
  float slowed = 0;        ///< what communication beside it added to its length
  std::uint16_t recorded_calls = 0;  ///< of the host, each of which cost the profiler time
  std::uint16_t lane = kHostLane;    ///< in Graph::lanes
  TimeCategory category = TimeCategory::host;
  StepPhase phase = StepPhase::other;
  bool opens_call = false;

  double length() const { return end - start; }
  bool is_work() const { return category <= TimeCategory::copy; }
};

/// A node starts `lag` after `from` has ended, at the earliest.
struct Edge {
  std::int32_t from = 0;
  float lag = 0;
};

/// Why a device did nothing.
struct IdleTimes {
  double input = 0;   ///< the host was fetching a batch
  double sync = 0;    ///< it had waited for the device, and so had nothing queued
  double launch = 0;  ///< it had not come to the next launch
  double other = 0;   ///< between queued kernels, or with no launch recorded
};

/// What the names in a trace show its job to use.
struct JobFeatures {
  bool on_cpu = false, ddp = false, fsdp = false, cuda_graphs = false, python_stacks = false;
  bool streams_are_threads = false;  ///< as gloo's are, and those of our own CPU back end
  bool optimizer_on_gpu = false, fused_optimizer = false, empties_cache = false;
};

struct Graph {
  /// The nodes at which a step starts and ends on the host, or -1.
  struct Marks {
    std::int32_t start = -1, end = -1;
  };

  struct Gradient {
    double ready = 0;  ///< on the device
    std::int64_t bytes = 0;
  };

  std::vector<Node> nodes;  ///< each after all that it waits for. One without edges stays put
  std::vector<Edge> edges;
  std::vector<Label> labels;
  std::vector<std::string> lanes;    ///< the host, and then the streams or gloo's threads
  std::vector<Marks> steps;          ///< where the trace marks none, all of it is one
  std::vector<std::int32_t> blocks;  ///< the nodes at which a blocked host went on, ascending
  std::vector<GemmSize> gemms;
  std::vector<Gradient> gradients;  ///< in order of time
  std::int64_t origin_ns = 0;       ///< on the trace's clock
  /// Where the device was still busy with unrecorded work, its first node. The steps start there.
  std::int32_t lead_in = -1;
  bool has_steps = false, has_launches = false;
  JobFeatures features;
  /// Where gaps are so common that the trace must lack kernels, their share of it. Otherwise 0.
  double missing_kernels_share = 0;
  IdleTimes idle;  ///< from its first work to its last

  const Label& label_of(const Node& node) const { return labels[node.label]; }
  std::span<const Edge> edges_into(std::size_t node) const {
    const std::size_t end = node + 1 < nodes.size() ? nodes[node + 1].first_edge : edges.size();
    return std::span(edges).subspan(nodes[node].first_edge, end - nodes[node].first_edge);
  }
};

struct DeviceTrace {
  const Timeline& timeline;
  const Activity& activity;
  const Steps& steps;
  const std::vector<std::int32_t>& call_of_work;
  const std::vector<KernelSlowdown>& slowdowns;
  bool written_by_us = false;
};

/// By the rules in docs/diagnosis.md.
Graph build_graph(const DeviceTrace& trace);

}  // namespace overlap::traces
