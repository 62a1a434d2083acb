#pragma once

#include "hangs/records.h"
#include "hangs/roots.h"

/// Puts the roots of a hang into an answer that fits on a screen, however large the job.
namespace overlap::hangs {

Hang describe_hang(const Job& job, const WaitGraph& graph, const std::vector<Root>& roots);

/// "rank 3", "ranks 0-7, 9", "ranks 0, 8, 16, 24, 32, 40 and 2042 more"
std::string rank_list(Ranks ranks);

}  // namespace overlap::hangs
