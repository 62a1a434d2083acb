#pragma once

#include "reports/report.h"
#include "results/step_case.h"

/// What the Reports of `step`, `estimate` and `checkpoint` say alike.
namespace overlap::reports {

/// The model, and how it is trained.
std::vector<Line> training_lines(const results::StepConfig& config);

/// The modules down to `depth`. Unless `verbose`, like layers fold into one row.
Section modules_section(const std::vector<results::ModuleTime>& modules, const Options& options);

/// A checkpoint plan as modules to wrap, nested by indentation. Likewise.
Section plan_section(const results::StepConfig& config,
                     const std::vector<results::CheckpointSegment>& plan, const Options& options);

/// For a table with a row for each case: where the cases come from launches whose inputs differ in
/// more than the keys that it `shows`, adds a first column that tells them apart.
void add_case_column(Table& table, const results::Launch& launch,
                     const std::vector<std::string>& shows);

Section assumptions_section(const std::vector<std::string>& assumptions);

}  // namespace overlap::reports
