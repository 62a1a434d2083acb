#pragma once

#include "traces/replay/host_code.h"
#include "traces/replay/queue.h"

/// gloo records no waits, and a collective's end only when its thread next gets a core. So the host
/// is taken to have waited where it is in no op, and goes on when a collective ends or before that
/// end is recorded. It has also waited if it has done nothing since it issued that collective.
namespace overlap::traces {

struct GlooWait {
  std::int32_t work = 0;  ///< in Queue::work
  double since = 0;
  double until = 0;  ///< the collective had ended by then, whatever was recorded
};

std::vector<GlooWait> find_gloo_waits(const Queue& queue, const HostCode& code);

}  // namespace overlap::traces
