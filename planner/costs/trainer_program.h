#pragma once

#include "planner/costs/trainer.h"

/// A training step as other software would run it: with its choices, its transfers and what it
/// keeps for backward. All of it follows from the trainers' sources, and none is fitted.
namespace overlap::planner {

/// Makes the choices that the software would, except a bucket's size where that is `given`.
void adapt(workloads::Training& training, const Software& software, bool bucket_given);

/// Unless the software is plain, the Program can be simulated, and no longer run. `entries` are as
/// for `training_step`.
Program trainer_program(workloads::Training training, const Software& software,
                        const workloads::PipelineSchedule* entries = nullptr);

/// By buffer: what it would hold beyond its size in a model whose norms, activations and loss are
/// written out op by op, and whose unfused attention takes its softmax in fp32. In fp8 it is
/// nothing, since only fused modules have that.
std::vector<std::int64_t> unfused_bytes(const Program& program, const Software& software);

}  // namespace overlap::planner
