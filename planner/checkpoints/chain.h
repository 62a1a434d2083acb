#pragma once

#include "planner/costs/op_costs.h"
#include "program/schedule.h"

/// A model as a chain of sublayers, with the times and sizes that choosing checkpoints needs.
namespace overlap::planner {

/// One sublayer of a model, as the checkpoint solver sees it. Sizes are bytes, or slots. No size
/// counts the sublayer's input.
struct Sublayer {
  double forward_s = 0;
  double backward_s = 0;
  std::int64_t output = 0;  ///< also the size of that output's gradient
  std::int64_t kept = 0;    ///< what a recording forward leaves: the output and what backward needs
  std::int64_t forward_peak = 0;   ///< of a forward that keeps only its output
  std::int64_t record_peak = 0;    ///< of a recording forward
  std::int64_t backward_peak = 0;  ///< with what was kept, and both gradients

  // Only a captured model has these.
  std::int64_t input = 0;         ///< the part of it that is held only where a stretch starts here
  std::int64_t other_inputs = 0;  ///< from outside the chain, and held wherever it is recomputed
  /// What is alive when its backward starts, beyond the chain's own: weights' gradients, and what
  /// no plan can free.
  std::int64_t beside = 0;
  double skipped_s = 0;  ///< of its forward, where it ends a stretch that is recomputed
};

using Chain = std::vector<Sublayer>;

/// From the first micro-batch of a Program that recomputes nothing.
Chain chain_of(const Program& program, const OpCost& cost);

struct Replay {
  double seconds = 0;
  std::int64_t peak = 0;
};

/// Follows a schedule move by move, knowing nothing of how it was made. Throws std::logic_error
/// where a move lacks what it needs, or where the schedule does not finish.
Replay replay(const Chain& chain, const Schedule& schedule);

}  // namespace overlap::planner
