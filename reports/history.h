#pragma once

#include <span>
#include "reports/report.h"
#include "results/gate/health.h"
#include "results/identity.h"

/// What only several launches can show.
namespace overlap::reports {

/// For launches of one command: each case as the launch with the median time had it, so that its
/// figures belong together, and the trend where launches are dated. The median leaves out the
/// launches that `health` finds a fault in, unless a case has no others. The trend has them all.
Report pooled_report(std::span<const results::Launch> launches, const results::Health& health,
                     ReportOfLaunch reporter, const Options& options);

Section launches_section(std::span<const results::Launch> launches);

}  // namespace overlap::reports
