#pragma once

#include "reports/report.h"
#include "results/compare/case_rules.h"

/// What only several launches, or several hosts, can show.
namespace overlap::reports {

/// For launches of one command: each case as the launch with the median time had it, so that its
/// figures belong together, and the trend where launches are dated.
Report pooled_report(const std::vector<results::Launch>& launches, Reporter reporter,
                     const Options& options);

/// Adds the hosts that are slow or fail.
void add_hosts(Report& report, const std::vector<results::Launch>& launches);

Section launches_section(const std::vector<results::Launch>& launches);

}  // namespace overlap::reports
