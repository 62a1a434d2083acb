#pragma once

#include "planner/basis.h"
#include "planner/step_model.h"

namespace overlap::planner {

/// `peak_bytes`, and what a device holds beside it.
std::int64_t needed_bytes(const StepModel& model, const Basis& basis);

/// A step's predicted case. Its times are defined as `step` measures them, by leaving parts out.
/// Without `details` it has no modules, calls or sensitivities.
results::StepCase forecast(StepModel& model, const Basis& basis, const results::Trained& trained,
                           bool details);

}  // namespace overlap::planner
