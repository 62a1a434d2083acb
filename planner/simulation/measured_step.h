#pragma once

#include "planner/simulation/forecast.h"

/// Calibrates predictions to one step that the user has timed.
namespace overlap::planner {

/// The factors with which `model` takes `step_s`, in place of any that `inputs` has. Refuses a time
/// that is too far from the prediction to be of this step.
MeasuredStep calibrate_to(double step_s, const StepModel& model, CostInputs inputs,
                          const results::StepConfig& config);

}  // namespace overlap::planner
