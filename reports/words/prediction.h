#pragma once

#include "reports/report.h"
#include "results/step_case.h"

/// What the Reports of `estimate` and `plan` say of a predicted step.
namespace overlap::reports {

/// How many a second, and of what: "tokens", or "samples" for a model that takes no tokens.
std::pair<double, std::string> throughput_of(const results::StepCase& step);

/// The step with its interval, its rates, and what it is most sensitive to.
std::vector<Line> prediction_lines(const results::StepCase& step);

/// To three digits, which is more than a prediction knows: "3,800,000". Nothing where it is
/// unknown.
std::string round_number(double value);
/// "41.2 days and 253,000 GPU-hours, costing 506,000", for a case that has `tokens`.
std::string cost_words(const results::StepCase& step);
/// What a rank needs, with its range, of what a device has.
std::string memory_words(const results::StepCase& step);
/// "DOES NOT FIT", "borderline", or nothing.
std::string memory_mark(const results::StepCase& step);

Section breakdown_section(const results::StepCase& step);
Section sensitivities_section(const results::StepCase& step);

/// Whether the cases differ only in the network's rate. The next two are for those that do.
bool is_network_sweep(const results::Launch& launch, const std::vector<results::StepCase>& steps);
Section network_section(const std::vector<results::StepCase>& steps);
Line network_line(const std::vector<results::StepCase>& steps);

}  // namespace overlap::reports
