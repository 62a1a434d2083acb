#include "traces/replay/profiler_cost.h"

#include <algorithm>
#include <numeric>

namespace overlap::traces {
namespace {

/// PyTorch's profiler takes about 3 us a call with Python's stacks. A step that is slower than this
/// explains has another cause, which must stay in the graph.
constexpr double kMostCostOfCallNs = 10e3;
/// Some of every stretch of the host is the job's own.
constexpr double kLeastOwnShare = 0.1;
constexpr int kHalvings = 9;

ReplayScenario without_cost_of_calls(double cost_ns) {
  return {[cost_ns](std::size_t, const Node& task) {
    if (task.recorded_calls == 0 || !(task.length() > 0)) return 1.0;
    return std::max(kLeastOwnShare, 1 - cost_ns * task.recorded_calls / task.length());
  }};
}

}  // namespace

void remove_profiler_cost(const JobRanks& job, double share, const StepLength& step_length) {
  const auto step_at = [&](double cost_ns) {
    return step_length(replay(job, without_cost_of_calls(cost_ns)));
  };
  // Once the GPU sets the pace, a higher cost gains nothing, so the least that gets there is taken.
  const double wanted =
      std::max(share * step_at(0), (1 + kLeastShareOfProfiler / 4) * step_at(kMostCostOfCallNs));
  double low = 0, high = kMostCostOfCallNs;
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = std::midpoint(low, high);
    (step_at(middle) > wanted ? low : high) = middle;
  }
  move_as_replayed(job, without_cost_of_calls(std::midpoint(low, high)));
}

}  // namespace overlap::traces
