#pragma once

#include "traces/analysis/findings.h"
#include "traces/analysis/rank_record.h"

namespace overlap::traces {

/// Adds one device's times to its file's `groups`, `phases` and `idle`.
void add_breakdown(TraceCase& file, const RankRecord& device);

}  // namespace overlap::traces
