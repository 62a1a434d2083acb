#pragma once

#include "traces/diagnosis/job_model.h"

/// A job's model in figures, for the Results document and for a later comparison.
namespace overlap::traces {

ReplayedJob summary_of(const JobModel& job);

/// A replay that leaves out the gaps that nothing explains. With no other change, its distance from
/// the recorded steps shows how much is understood.
std::vector<StepSpans> explained_steps(const JobModel& job, const ReplayScenario& scenario = {});

}  // namespace overlap::traces
