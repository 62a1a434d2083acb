#pragma once

#include "results/health/trials.h"

namespace overlap::results {

/// Explains a sweep's slow and failed trials by the fewest hosts and links, and adds an entry for
/// each host and link that has evidence. `earlier` trials, a baseline's, only help to explain.
void add_verdicts_of(const SweepTrials& sweep, std::span<const Trial> earlier, Health& health);

}  // namespace overlap::results
