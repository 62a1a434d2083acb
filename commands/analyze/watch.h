#pragma once

#include "reports/report.h"

/// Puts `hang` and `slowdowns` into words, for `analyze` and for `record`.
namespace overlap::reports {

/// A hang comes before all else, and then the slowdowns.
void add_hang_and_slowdowns(Report& report, const results::Launch& launch);

}  // namespace overlap::reports
