#pragma once

#include "results/health/trials.h"

/// Hosts and links that should have been measured, and were not. A scheduler's other choice of
/// hosts or partners is no fault.
namespace overlap::results {

/// Those of the baseline that the candidate lacks, where it has none in their place.
/// It may have run under several setups.
void add_missing(const SweepTrials& baseline, const std::vector<const SweepTrials*>& candidate,
                 Health& health);

/// Those that dropped out of a sweep's recent nights, and have not come back.
void add_dropped(const SweepTrials& sweep, Health& health);

}  // namespace overlap::results
