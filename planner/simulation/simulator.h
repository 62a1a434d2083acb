#pragma once

#include "planner/costs/cost_inputs.h"
#include "planner/simulation/task_graph.h"

/// The one engine of prediction: it gives a task graph its times.
///
/// A task starts once the host has issued it, its stream is free and what it waits for has ended.
/// So a step is the longest path through its graph. Work that runs beside that path slows it, and
/// adds a fixed share of its own time to it; for two streams, that equals slowing both while both
/// run. Every time is thus made of costs by sums, maxima and minima alone, in an order that the
/// costs do not affect. That is why a lower cost can never give a longer step.
namespace overlap::planner {

/// What takes time in a simulation. The rest keeps its place in the order, and takes none.
struct Scenario {
  bool computes = true;
  Axes axes = ~Axes();  ///< whose calls take time
  bool slows = true;    ///< whether overlapped work slows the rest
  bool waits_for_partners = true;
  bool waits_for_host = true;
};

struct TimedOp {
  const Op* op = nullptr;
  double start_s = 0, end_s = 0;
};

/// What an op takes by itself.
struct OpTime {
  enum class Link : std::uint8_t { none, node, network };
  double seconds = 0;
  double issue_s = 0;   ///< of the host's time
  double beside_s = 0;  ///< what it adds to a path that it runs beside
  Link link = Link::none;
  std::optional<std::size_t> axis;  ///< empty for compute
};

class Simulator {
 public:
  /// `graph` must outlive it.
  Simulator(const TaskGraph& graph, const CostModel& costs);

  double step_s(const Scenario& scenario = {}) const { return run(scenario, nullptr, {}); }
  /// The first stage's ops in the order of issue, for the micro-batches that are `wanted`. Each
  /// takes its own time, and the slowdown shows as gaps between them.
  std::vector<TimedOp> timeline(const Scenario& scenario = {},
                                const std::function<bool(int)>& wanted = {}) const;
  /// By op of one of the graph's lists.
  const std::vector<OpTime>& op_times(std::size_t list) const { return op_times_[list]; }

 private:
  double run(const Scenario& scenario, std::vector<TimedOp>* timeline,
             const std::function<bool(int)>& wanted) const;

  const TaskGraph& graph_;
  std::vector<std::vector<OpTime>> op_times_;
  std::vector<OpTime> transfer_times_;
  double most_slowdown_;
};

}  // namespace overlap::planner
