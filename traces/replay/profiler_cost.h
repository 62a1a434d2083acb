#pragma once

#include <functional>

#include "traces/replay/replay.h"

/// Takes the profiler's own time out of a job's graphs. It slows the host by about the same for
/// every call that it records, which can make a job that keeps its GPU busy look bound by launches.
namespace overlap::traces {

/// A smaller difference between a traced step and an untraced one is within their noise.
inline constexpr double kLeastShareOfProfiler = 0.01;

/// The length of a step, of all ranks' steps.
using StepLength = std::function<double(const std::vector<StepSpans>&)>;

/// Finds the cost of a recorded call at which a replayed step takes `share` of its time, as far as
/// a profiler can explain that, and moves every task to where it then is.
void remove_profiler_cost(const JobRanks& job, double share, const StepLength& step_length);

}  // namespace overlap::traces
