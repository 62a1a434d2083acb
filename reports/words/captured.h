#pragma once

#include "reports/report.h"
#include "results/step_case.h"

/// What the Reports say only of a captured model.
namespace overlap::reports {

/// The model, and how it is trained.
std::vector<Line> captured_lines(const results::StepConfig& config, const results::OfWorkload& own);

/// The ops that have no cost formula, with their share. Empty where there are none.
std::vector<Line> unpriced_lines(const results::StepConfig& config);

/// Module names, with those that differ only in a number folded into one, as "layers.*".
std::string folded_names(const std::vector<std::string>& modules);

}  // namespace overlap::reports
