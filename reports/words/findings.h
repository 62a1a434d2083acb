#pragma once

#include "reports/report.h"
#include "traces/diagnosis/records.h"

/// Findings in words, for `analyze` and for `compare` of traces.
namespace overlap::reports {

/// Puts them first in a Report on overlap. The largest becomes its headline, unless
/// `keep_headline`. `communicates` says whether any collective ran.
void add_diagnosis(Report& report, const traces::Diagnosis& diagnosis, bool keep_headline,
                   bool communicates);

/// Of `compare` on traces.
Report report_step_change(const results::Launch& launch);

}  // namespace overlap::reports
