#pragma once

#include "hangs/wait_graph.h"

/// Where ranks disagree, the graph cannot say which is wrong. But training repeats itself, and
/// ranks repeat each other. The wrong one has made a sequence of calls that was never made before.
namespace overlap::hangs {

/// The ranks whose calls, up to these positions, stand nowhere else in the dumps while those of the
/// other suspects do. Empty where that does not tell them apart.
Ranks ranks_off_routine(const Job& job, const std::vector<Position>& suspects);

/// The call that follows everywhere else, where this one follows here. Null unless it is the only
/// exception.
const Description* usual_call_in_place_of(const Job& job, const Position& position);

}  // namespace overlap::hangs
