#pragma once

#include "launch/flags.h"
#include "profiler/predict/prediction.h"

namespace overlap::launch {

/// `any_hardware` adds the flags for a machine, and for software, other than this one.
void declare_target(Flags& flags, profiler::Target& target, bool any_hardware);

/// --dtype, which for a prediction may also be fp8.
void declare_training_dtype(Flags& flags, std::optional<DType>& dtype, profiler::Target& target,
                            bool any_hardware);

}  // namespace overlap::launch
