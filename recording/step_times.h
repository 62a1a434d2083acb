#pragma once

#include "recording/rank_log.h"

/// Makes figures from the steps that the ranks timed.
namespace overlap::recording {

/// The median step as it is, with no profiler. Not known where none was timed.
Seconds untraced_step(const std::vector<RankLog>& logs);

/// The same, for taking the profiler's cost out of a diagnosis. A CPU's speed drifts by more than
/// that cost, so a job without a GPU has none.
std::optional<double> untraced_step_on_gpu(const std::vector<RankLog>& logs);

/// Sets the steps whose collectives ran in turn against the others, as `run` does its rounds.
MeasuredOverlap measure_overlap(const std::vector<RankLog>& logs);

}  // namespace overlap::recording
