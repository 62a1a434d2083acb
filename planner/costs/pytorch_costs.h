#pragma once

#include "planner/costs/op_costs.h"
#include "workloads/captured/workload.h"

/// The costs of captured ops, from times that the user's own PyTorch took.
namespace overlap::planner {

/// With `benchmarked`, a kernel takes its own time where it has one. Any other follows a fit to the
/// timed kernels that are most like it. On a CPU, what Python adds to an op is part of its time.
OpCost pytorch_costs(const workloads::PyTorchTimes& times, bool benchmarked, bool on_cpu);

}  // namespace overlap::planner
