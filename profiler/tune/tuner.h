#pragma once

#include "profiler/tune/trials.h"

namespace overlap::profiler {

/// For each of the task's cases, searches for the settings with the least time together. Adds a
/// case for each that was tried, the recommended one first. `options.stopping` gives the time
/// budget and the confirming pairs.
void tune(Session& session, const TuneTask& task, const OverlapOptions& options);

}  // namespace overlap::profiler
