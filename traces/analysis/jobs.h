#pragma once

#include <string>
#include <vector>

#include "traces/analysis/file_analysis.h"

namespace overlap::traces {

/// The files of one recording, one per rank, in order of rank.
using JobFiles = std::vector<FileAnalysis*>;

/// Sorts files into recordings of two ranks or more. Where a rank has several files, their times
/// and then their folders tell them apart; where neither does, a notice says so.
std::vector<JobFiles> group_into_jobs(std::vector<FileAnalysis>& files,
                                      std::vector<std::string>& notices);

}  // namespace overlap::traces
