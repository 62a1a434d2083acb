#pragma once

#include "planner/costs/cost_inputs.h"
#include "planner/simulation/step_model.h"

/// What a prediction says only of a captured model.
namespace overlap::planner {

/// Its memory by kind, its wait for the host, and the ops that have no cost formula.
void add_captured_figures(results::StepCase& step, const StepModel& model,
                          const Simulator& simulator, const CostInputs& inputs);

/// The ops of a step that take a guessed time, the dearest first.
std::vector<results::UnpricedOp> unpriced_ops(const workloads::Training& training,
                                              const CostInputs& inputs, double step_s);

}  // namespace overlap::planner
