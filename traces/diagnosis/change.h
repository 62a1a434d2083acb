#pragma once

#include "traces/diagnosis/records.h"

namespace overlap::traces {

/// Why the step of `after`'s first job differs from that of `before`'s. Each gain is what going
/// back would gain, so it is negative where `after` does better. The largest either way is first.
std::vector<Finding> explain_change(const Diagnosis& before, const Diagnosis& after);

}  // namespace overlap::traces
