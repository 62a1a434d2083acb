#pragma once

#include "profiler/overlap.h"
#include "profiler/settings.h"

namespace overlap::profiler {

/// Searches for the settings with the least time together. Returns a case for each that was tried,
/// the recommended one first. `options.stopping` gives the time budget and the confirming pairs.
std::vector<Json> tune(Job& job, backends::Device& device, const Group& group, const Settings& base,
                       const std::function<Program(const Settings&)>& program_for,
                       const OverlapOptions& options,
                       const std::function<void(const std::string&)>& on_progress);

}  // namespace overlap::profiler
