#pragma once

#include "planner/simulator.h"

namespace overlap::planner {

/// The numbers that a Machine is made from.
struct Basis {
  Hardware hardware;
  Software software;
  DType dtype = DType::bf16;
  int ranks = 1;
  std::int64_t workspace_bytes = 0;
  OpCost benchmarked;                 ///< where set, it replaces the cost model
  std::array<double, 2> speed{1, 1};  ///< as that of Links

  Machine machine() const;
};

/// Makes each assumption a tenth worse in turn. Those that change nothing are left out.
std::vector<results::Sensitivity> sensitivities(
    const Basis& basis, const std::function<double(const Machine&)>& step_s);

}  // namespace overlap::planner
