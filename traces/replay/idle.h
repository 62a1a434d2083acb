#pragma once

#include "traces/replay/host_moments.h"

namespace overlap::traces {

/// Why the device did nothing within these stretches of time, which are in order.
IdleTimes idle_times(const Queue& queue, const HostMoments& host,
                     const std::vector<std::pair<double, double>>& stretches);

}  // namespace overlap::traces
