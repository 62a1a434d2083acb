#pragma once

#include "traces/replay/queue.h"

namespace overlap::traces {

/// The host is taken as one thread: Python's and autograd's take turns.
struct HostMoment {
  double time = 0;
  double own = 0;             ///< what it worked since the moment before; the rest it was blocked
  std::int32_t awaited = -1;  ///< work that had to end first
  bool was_blocked = false;
};

struct HostMoments {
  std::vector<HostMoment> moments;    ///< in order of time
  std::vector<std::int32_t> of_work;  ///< the moment that launched it, or -1
  std::vector<Graph::Marks> steps;    ///< as moments
  Coverage input;                     ///< when it fetched a batch
};

HostMoments find_host_moments(const DeviceTrace& trace, const Queue& queue);

}  // namespace overlap::traces
