#pragma once

#include "planner/pipeline_play.h"
#include "planner/simulator.h"

/// A training step's Program, seen as passes of its micro-batches through the model's chain.
namespace overlap::planner {

/// One micro-batch's forward or backward through one stage of the chain.
struct Visit {
  int stage = 0;
  bool backward = false;
  int kind = 0;     ///< of micro-batch
  int last_op = 0;  ///< that computes. Recomputation and calls belong to the Visit that follows
};

/// In the Program's order.
std::vector<Visit> visits_of(const Program& program, std::int64_t micro_batches);

/// By stage of the chain: the bytes that stay from one micro-batch's forward until its backward.
std::vector<std::int64_t> kept_bytes(const Program& program, const workloads::Training& training);

}  // namespace overlap::planner
