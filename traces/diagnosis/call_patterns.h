#pragma once

#include <map>
#include <span>
#include <vector>

#include "traces/diagnosis/job_model.h"

/// How each of a rank's collectives stands to its step's backward passes, which says why it is
/// exposed and what could hide it.
namespace overlap::traces {

struct CallPattern {
  /// one_bucket, small_messages, every_micro_batch, after_backward, or else bandwidth.
  FindingReason reason = FindingReason::bandwidth;
  bool reduces_gradients = false;
  bool is_ddps = false;         ///< it is one of DDP's buckets
  bool between_layers = false;  ///< its like runs again and again in the forward pass
};

/// A backward pass, with the calls of one group that reduce its gradients.
struct ReducedPass {
  double start = 0, end = 0;
  double next_start = 0;           ///< of the rank's next pass, or infinity
  std::vector<const Node*> calls;  ///< in order; there is at least one

  std::span<const Graph::Gradient> gradients(const Graph& graph) const;
};

struct CallPatterns {
  std::vector<CallPattern> calls;
  std::vector<ReducedPass> passes;
  /// From the start of a first micro-batch's pass to that of the last, where each is reduced.
  std::map<double, double> early_passes;
  bool skips_reductions = false;  ///< a step has several passes, and only the last is reduced

  bool is_before_last_pass(const Node& task) const {
    const auto next = early_passes.upper_bound(task.start);
    return next != early_passes.begin() && task.start < std::prev(next)->second;
  }
};

CallPatterns find_call_patterns(const JobModel& job, std::size_t rank);

}  // namespace overlap::traces
