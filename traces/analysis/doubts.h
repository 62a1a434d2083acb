#pragma once

#include "traces/analysis/findings.h"
#include "traces/analysis/overlap.h"

namespace overlap::traces {

/// The longest first.
std::vector<DoubtfulKernel> doubtful_kernels(const Timeline& timeline,
                                             const std::vector<DeviceActivity>& devices);

}  // namespace overlap::traces
