#pragma once

#include <string>
#include <vector>

#include "traces/analysis/file_analysis.h"

namespace overlap::traces {

/// Sorts the devices that have work into recordings. Those of one file are one. Where a rank has
/// several files, their times and then their folders tell them apart; where neither does, a warning
/// says so, and each stands alone.
std::vector<JobRanks> group_into_jobs(std::vector<FileAnalysis>& files,
                                      std::vector<std::string>& warnings);

}  // namespace overlap::traces
