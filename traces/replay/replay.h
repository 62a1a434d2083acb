#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "traces/analysis/rank_record.h"

namespace overlap::traces {

/// The start and end of each step that has work. One ends when both its annotation and its work
/// have, and starts no sooner than the one before has ended.
using StepSpans = std::vector<std::pair<double, double>>;

StepSpans recorded_steps(const Graph& graph);
double mean_length(const StepSpans& steps);

/// What is different in a replay. By default, nothing.
struct Supposition {
  /// How many times as long a kernel's transfer takes, given its rank's place in the job.
  std::function<double(std::size_t rank, const Node& kernel)> transfer;
  bool instant_host = false;
  bool no_interference = false;
  std::vector<bool> not_awaited;   ///< by rank: collectives do not wait for these
  bool even_arrival = false;       ///< a collective's ranks all come at their mean time
  bool no_pipeline_waits = false;  ///< a send or a receive finds its partner ready
};

/// Each rank's mean step, from durations and dependencies alone.
std::vector<double> replay(const JobRanks& job, const Supposition& supposed);

}  // namespace overlap::traces
