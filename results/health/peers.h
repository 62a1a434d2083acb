#pragma once

#include "results/health/trials.h"

/// Which trials are slow.
namespace overlap::results {

/// Against the other sets of hosts of the same night, and against the least busbw.
void hold_against_peers(SweepTrials& sweep, const Limits& limits);

/// Against the same hosts' own earlier speed, or for other hosts the usual one. What all sets have
/// lost alike is no host's fault, and a Remark.
void hold_against_baseline(SweepTrials& sweep, const SweepTrials& baseline, const Limits& limits,
                           bool regressed);

}  // namespace overlap::results
