#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "traces/analysis/slowdown.h"
#include "traces/analysis/steps.h"

namespace overlap::traces {

/// A piece of device work, or a moment on the host. Times count from the device's first work.
struct Node {
  double start = 0, end = 0;  ///< as recorded
  std::int32_t first_edge = 0;
  std::int32_t step = -1;
  std::int32_t call = -1;  ///< in Calls::calls
  std::int32_t gemm = -1;  ///< in Graph::gemms
  float slowed = 0;        ///< what communication beside it added to its length
  SpanKind kind = SpanKind::host_op;
  StepPhase phase = StepPhase::other;
  bool opens_call = false;

  bool is_work() const { return kind <= SpanKind::memory; }
};

/// A node starts `lag` after `from` has ended, at the earliest.
struct Edge {
  std::int32_t from = 0;
  float lag = 0;
  bool of_host = false;  ///< whether the lag is the host's own work
};

/// Why a device did nothing.
struct IdleTimes {
  double input = 0;   ///< the host was fetching a batch
  double sync = 0;    ///< it had waited for the device, and so had nothing queued
  double launch = 0;  ///< it had not come to the next launch
  double other = 0;   ///< between queued kernels, or with no launch recorded

  double of_host() const { return input + sync + launch; }
};

/// What had to wait for what, on one device and the host that drives it.
struct Graph {
  /// The nodes at which a step's annotation starts and ends, or -1.
  struct Marks {
    std::int32_t start = -1, end = -1;
  };

  std::vector<Node> nodes;  ///< each after all that it waits for. One without edges stays put
  std::vector<Edge> edges;
  std::vector<Marks> steps;  ///< where the trace marks none, all of it is one
  std::vector<GemmSize> gemms;
  /// Where the device was still busy with unrecorded work, its first node. The steps start there.
  std::int32_t lead_in = -1;
  bool has_steps = false, has_launches = false;
  /// In a trace that lacks kernels, the time that they seem to have taken. Otherwise 0.
  double unrecorded = 0;
  double span = 0;  ///< from its first work to its last
  IdleTimes idle;   ///< from its first work to its last
  IdleTimes idle_in_steps;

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
};

/// By the rules in docs/diagnosis.md.
Graph build_graph(const DeviceTrace& trace);

}  // namespace overlap::traces
