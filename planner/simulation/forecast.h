#pragma once

#include "planner/costs/cost_inputs.h"
#include "planner/simulation/step_model.h"
#include "traces/timeline.h"

/// Turns simulations of a step into the figures of a predicted case.
namespace overlap::planner {

/// `peak_bytes`, and what a device holds beside it.
std::int64_t needed_bytes(const StepModel& model, const CostInputs& inputs);

/// The least and the most that a device may need: leaner and fuller ways to run the step,
/// and the error that was measured on published steps, added as independent errors.
Interval needed_interval_bytes(const StepModel& model, const CostInputs& inputs);

/// A step's predicted case. Its times are defined as `step` measures them, by leaving parts out.
/// Without `details` it has no modules, calls or sensitivities.
results::StepCase forecast(const StepModel& model, const CostInputs& inputs,
                           const results::StepConfig& config, bool details);

/// Rank 0's trace.
traces::Timeline predicted_timeline(const StepModel& model, const CostInputs& inputs, int ranks);

}  // namespace overlap::planner
