#pragma once

#include "planner/costs/links.h"
#include "planner/costs/op_costs.h"
#include "results/prediction.h"

/// What a prediction rests on: the numbers that were read or measured, and the costs made of them.
namespace overlap::planner {

/// What the simulator asks for its tasks' times.
struct CostModel {
  OpCost local;
  Links links;
  double launch_s = 0;  ///< the host's time to issue one op
  std::int64_t workspace_bytes = 0;
  double module_s = 0;        ///< the host's time to enter a module
  double routing_host_s = 0;  ///< and to route tokens, in each pass through experts
  double op_s = 0;            ///< and to run a captured op; 0 on a CPU, where that is its own time
};

/// The numbers that a CostModel is made from.
struct CostInputs {
  Hardware hardware;
  Software software;
  DType dtype = DType::bf16;
  int ranks = 1;
  std::int64_t workspace_bytes = 0;
  OpCost benchmarked;                 ///< where set, it replaces the cost model
  std::array<double, 2> speed{1, 1};  ///< as that of Links
  bool has_own_times = false;         ///< `benchmarked` has timed a captured model's own kernels

  CostModel cost_model() const;
};

/// Makes each assumption a tenth worse in turn. Those that change nothing are left out.
std::vector<results::Sensitivity> sensitivities(
    const CostInputs& inputs, const std::function<double(const CostModel&)>& step_s);

}  // namespace overlap::planner
