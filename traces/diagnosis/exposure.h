#pragma once

#include "traces/diagnosis/job_view.h"

namespace overlap::traces {

/// What the transfers of the job's busiest process groups cost it, each by itself.
std::vector<Finding> exposed_communication(const JobView& job);

}  // namespace overlap::traces
