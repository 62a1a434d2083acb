#pragma once

#include "profiler/tune/trials.h"

namespace overlap::profiler {

/// Searches for the settings with the least time together, for the case of this number. Returns a
/// case for each that was tried, the recommended one first. `options.stopping` gives the time
/// budget and the confirming pairs.
std::vector<results::TuneCase> tune(Session& session, const TuneTask& task, std::size_t number,
                                    const OverlapOptions& options);

}  // namespace overlap::profiler
