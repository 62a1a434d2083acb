#pragma once

#include "planner/costs/trainer.h"
#include "results/prediction.h"

/// A layout as the words of a command line. None of these says what the model is.
namespace overlap::planner {

/// For `estimate` and `step`.
std::vector<std::string> own_flags(const workloads::Training& training);

/// As in megatron/training/arguments.py of Megatron-LM in late 2025.
results::TrainerFlags megatron_flags(const workloads::Training& training, const Software& software);

/// The flags of torchtitan 0.3, and the same as lines for a recipe of 0.4, which has no flags.
results::TrainerFlags torchtitan_flags(const workloads::Training& training,
                                       const Software& software);

}  // namespace overlap::planner
