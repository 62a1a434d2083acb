#pragma once

#include "workloads/captured/workload.h"
#include "workloads/training_step.h"

/// Builds the Program of a captured model's step, alone or under PyTorch's data parallelism:
/// DistributedDataParallel, ZeroRedundancyOptimizer around that, or `fully_shard`.
namespace overlap::workloads {

/// For one micro-batch on one rank, with no checkpoints.
Training training_of(const std::shared_ptr<const CapturedStep>& step);

/// Refuses a layout that needs to know more of a model than its ops.
void require_data_parallel(const Layout& layout);

/// Where its layout recomputes every layer, the same step with the schedule that says so.
Training with_schedule(Training training);

/// Its schedule entries are each micro-batch's forward and backward in turn.
Program captured_step(const Training& training);

}  // namespace overlap::workloads
