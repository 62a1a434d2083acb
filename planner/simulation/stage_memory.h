#pragma once

#include "planner/simulation/task_graph.h"
#include "program/memory_plan.h"

/// The memory that a pipeline stage needs in a whole step, from a sample of a few micro-batches.
namespace overlap::planner {

/// By sublayer: the bytes that stay from one micro-batch's forward until its backward.
std::vector<std::int64_t> kept_bytes(const Program& program, int sublayers,
                                     std::int64_t micro_batches);

/// The sample's own plan, and what the step's further micro-batches in flight keep.
MemoryPlan stage_memory(const StageSample& sample, const workloads::Training& training,
                        bool packed);

}  // namespace overlap::planner
