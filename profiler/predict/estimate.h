#pragma once

#include "profiler/predict/prediction.h"

/// The `estimate` command: predicts one step.
namespace overlap::profiler {

/// Predicts a step, and writes its trace. With `validation` it also runs the step that way, and
/// sets both modes beside it.
results::StepCase estimate(Prediction& prediction, const workloads::Training& training,
                           const StepOptions* validation);

}  // namespace overlap::profiler
