#pragma once

#include <array>
#include <vector>

#include "traces/analysis/stages.h"
#include "traces/diagnosis/job_model.h"
#include "traces/diagnosis/what_if.h"

/// A cause is a set of tasks that lie on the critical path, and its gain is what a replay gains
/// with those tasks shortened. Each function here covers one part of the path. They may return
/// findings that are too small to report.
namespace overlap::traces {

using LocatedFindings = std::vector<LocatedFinding>;

/// What a healthy step spends no time on.
inline constexpr std::array kAvoidableHostWork{FindingReason::input, FindingReason::allocator,
                                               FindingReason::garbage_collection};

/// Ranks that take longer than those that do the same work, and stages that have more work. It
/// claims their time, so it comes first.
LocatedFindings find_slow_ranks(JobModel& job, const PipelineStages& stages);

/// Transfers, and what they cost the compute beside them.
LocatedFindings find_exposed_communication(const JobModel& job, const WhatIfModel& model);

/// Copies, and the host's time. It claims the time of the causes that have names.
LocatedFindings find_host_and_copies(JobModel& job);

/// The waiting that nothing above explains: between a pipeline's stages, and in collectives.
LocatedFindings find_waiting(JobModel& job, const PipelineStages& stages);

/// What makes single steps longer than the usual one.
std::vector<Finding> find_pauses(const JobModel& job);

}  // namespace overlap::traces
