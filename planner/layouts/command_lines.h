#pragma once

#include "planner/costs/trainer.h"
#include "results/prediction.h"

/// A layout as the words of a command line. None of these says what the model is.
namespace overlap::planner {

/// For `estimate` and `step`.
std::vector<std::string> own_flags(const workloads::Training& training);

/// As in megatron/training/arguments.py of Megatron-LM in late 2025.
results::TrainerFlags megatron_flags(const workloads::Training& training, const Software& software);

/// As in torchtitan/config/job_config.py of torchtitan 0.2.0 to 0.2.2.
results::TrainerFlags torchtitan_flags(const workloads::Training& training,
                                       const Software& software);

}  // namespace overlap::planner
