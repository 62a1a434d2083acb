#pragma once

#include "profiler/overlap.h"
#include "profiler/settings.h"

namespace overlap::profiler {

/// Searches for the settings with the least time together. Returns a case for each that was tried,
/// the recommended one first. `options.stopping` gives the time budget and the confirming pairs.
std::vector<results::TuneCase> tune(Session& session, const Group& group, const Settings& base,
                                    const OverlapCase& item, const OverlapOptions& options);

}  // namespace overlap::profiler
