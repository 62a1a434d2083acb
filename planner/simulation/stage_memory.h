#pragma once

#include "planner/costs/trainer.h"
#include "planner/simulation/task_graph.h"
#include "program/memory_plan.h"

/// The memory that a pipeline stage needs in a whole step, from a sample of a few micro-batches.
namespace overlap::planner {

struct StageMemory {
  MemoryPlan plan;
  /// Its peak under leaner and fuller ones of the choices that trainers offer and no flag of
  /// ours tells: gradients in 16 or 32 bits, and fused or unfused norms, activations and loss.
  std::int64_t least_bytes = 0, most_bytes = 0;
};

/// By sublayer: the bytes that stay from forward until backward, in a Program of one micro-batch.
std::vector<std::int64_t> kept_bytes(const Program& program, int sublayers);

/// The sample's own plan, and what the step's further micro-batches in flight keep on the fullest
/// of `stages`, for all of which it stands.
StageMemory stage_memory(const StageSample& sample, const std::vector<int>& stages,
                         const workloads::Training& training, const Software& software);

}  // namespace overlap::planner
