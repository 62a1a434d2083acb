#pragma once

#include "planner/checkpoints/chain.h"
#include "workloads/training_step.h"

/// The blocks of a captured model as the solver's chain. A real model is not quite a chain, so this
/// only guides the search: each plan's figures come from its own Program.
namespace overlap::planner {

/// `program` is that of `training` with no checkpoints.
Chain captured_chain(const workloads::Training& training, const Program& program,
                     const OpCost& cost);

/// What a plan that has so many `transient_bytes` leaves free for allocations that no capture sees.
std::int64_t reserve_bytes(const workloads::CapturedStep& step, std::int64_t transient_bytes);

}  // namespace overlap::planner
