#pragma once

#include <vector>

#include "traces/analysis/rank_record.h"

/// gloo's calls do not name their group. But a rank makes the same calls in every step, and the
/// partners in a call are the ranks that are in it at the same time, step after step.
namespace overlap::traces {

struct InferredGroup {
  int number = -1;  ///< the same for the partners in one of a step's calls; -1 without any
  int size = 0;
};

/// By rank and call. It needs one clock, and finds none in a job of many ranks.
std::vector<std::vector<InferredGroup>> infer_gloo_groups(const JobRanks& ranks);

}  // namespace overlap::traces
