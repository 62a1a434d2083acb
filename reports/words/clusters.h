#pragma once

#include "reports/report.h"
#include "results/step_case.h"

/// What the Reports of `estimate` and `plan` say of one job on several clusters: its time and its
/// cost on each kind and number of GPUs.
namespace overlap::reports {

/// Whether the cases are one model's, each on another hardware or world size.
bool compares_clusters(const std::vector<results::StepCase>& steps);

/// The fastest and the cheapest, a table, and a plot of cost against time.
Report clusters_report(const std::vector<results::StepCase>& steps);

/// "dp 4 with zero1, tp 2, micro-batch 1 x 8"
std::string whole_layout(const results::StepCase& step);

}  // namespace overlap::reports
