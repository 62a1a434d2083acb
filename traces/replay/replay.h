#pragma once

#include <functional>
#include <vector>

#include "traces/analysis/rank_record.h"

/// Replays a job's graphs from lengths and dependencies alone, with something changed.
namespace overlap::traces {

/// A step ends when both its annotation and its work have, and starts no sooner than the one before
/// has ended.
struct StepSpan {
  std::int32_t step = 0;  ///< in Graph::steps
  std::int32_t last = 0;  ///< the node that ends it
  double start = 0, end = 0;

  double length() const { return end - start; }
};
/// Of the steps that have work.
using StepSpans = std::vector<StepSpan>;

StepSpans recorded_steps(const Graph& graph);

using TaskFilter = std::function<bool(std::size_t rank, const Node& task)>;

/// What is different in a replay. By default, nothing. A rank is a position in the job.
struct ReplayScenario {
  /// How many times as long a task takes. For a collective that is its transfer, not its waiting.
  std::function<double(std::size_t rank, const Node& task)> scale;
  /// Whether the host goes on at this moment without waiting for the device.
  TaskFilter skips_wait;
  /// Where this holds for all the calls of a collective, its ranks come at their mean time.
  TaskFilter arrives_evenly;
  bool no_pipeline_waits = false;  ///< a send or a receive finds its partner ready
  /// Whether this transfer is not made at all. Other streams then do not wait for it.
  TaskFilter leaves_out;
};

/// The changes of both.
ReplayScenario operator+(const ReplayScenario& a, const ReplayScenario& b);

/// Each rank's steps.
std::vector<StepSpans> replay(const JobRanks& job, const ReplayScenario& scenario);

/// Gives the graphs and their calls the times of a replay, as if the job had been recorded so.
void move_as_replayed(const JobRanks& job, const ReplayScenario& scenario);

}  // namespace overlap::traces
