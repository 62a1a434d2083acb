#pragma once

#include "traces/analysis/rank_record.h"
#include "traces/diagnosis/job_changes.h"
#include "traces/diagnosis/records.h"

/// From jobs whose calls have been matched to their findings.
namespace overlap::traces {

/// Any `changes` are predicted for the job with the most ranks, and `untraced_step_s` is that
/// job's. Where it is given, the graphs are changed to what they would be without the profiler.
Diagnosis diagnose(std::vector<JobRanks> jobs, const JobChanges& changes,
                   std::vector<std::string>& warnings, std::optional<double> untraced_step_s = {});

/// What weakens all that a replay says, whatever it finds. Empty where nothing does.
std::string replay_warning(const ReplayedJob& job);

}  // namespace overlap::traces
