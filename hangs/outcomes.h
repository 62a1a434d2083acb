#pragma once

#include "hangs/job.h"

/// Settles what became of each call, by holding it against the same call on the other ranks.
namespace overlap::hangs {

/// Gloo marks a call that failed just like one that finished. Those that cannot have finished
/// become open again. This also finds the mismatches, the ranks that came too late, and the dumps
/// that are older than the others.
void settle_outcomes(Job& job);

/// Whether two ranks' calls can belong together.
bool agree(const Description& one, const Description& other);

}  // namespace overlap::hangs
