#pragma once

#include "launch/flags.h"
#include "profiler/training/request.h"

/// The flags of `step`, which `estimate`, `plan` and `checkpoint` have too.
namespace overlap::launch {

/// `any_hardware` adds the flags for a machine, and for software, other than this one.
void declare_training(Flags& flags, profiler::TrainingRequest& request, bool any_hardware);

/// What `estimate` and `plan` have beyond those: calibration to a measured step, and the budget.
void declare_prediction(Flags& flags, profiler::TrainingRequest& request);

}  // namespace overlap::launch
