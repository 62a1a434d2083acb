#pragma once

#include "planner/links.h"
#include "profiler/overlap.h"

/// What a planner's Links learn from. Every rank gets the same.
namespace overlap::profiler {

/// A short `run` of the step's own collectives on this job.
std::vector<planner::LinkMeasurement> measure_links(Session& session, Rig& rig,
                                                    std::span<const Program> stages);

/// From the user's files and folders.
std::vector<planner::LinkMeasurement> load_links(Session& session,
                                                 const std::vector<std::string>& paths,
                                                 const std::string& collective);

}  // namespace overlap::profiler
