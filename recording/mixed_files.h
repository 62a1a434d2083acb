#pragma once

#include "support/json.h"
#include "traces/analysis/analyze.h"

/// `analyze` on whatever it is given: traces, dumps, or a recording's folder, which has both and
/// the steps' times too. That folder may be of a job that was killed along with `record`.
namespace overlap::recording {

/// Sets the keys of all three in `document`.
traces::Analysis analyze_files(traces::AnalyzeRequest request, Json& document);

}  // namespace overlap::recording
