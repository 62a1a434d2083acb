#pragma once

#include <filesystem>

#include "recording/records.h"
#include "recording/slowdowns.h"

/// Makes `slowdowns` of what the watch has left in a recording's folder.
namespace overlap::recording {

/// Those of the lowest rank that wrote any. Ranks that wait for each other have the same.
std::vector<StepTime> read_step_times(const std::filesystem::path& recording);

/// With the late ranks, and with what `compare` says of the traces that --when-slower took.
StepHistory read_step_history(const std::filesystem::path& recording, double least_change);

Slowdown slowdown_of(const SlowStretch& stretch, std::span<const StepTime> steps);

/// Other work on a host slows a job for a moment now and then.
bool has_lasted(const SlowStretch& stretch, std::span<const StepTime> steps);

/// "slower-120" holds the steps from 120 on.
inline constexpr std::string_view kSlowTracesPrefix = "slower-";

}  // namespace overlap::recording
