#pragma once

#include "traces/diagnosis/job_view.h"

namespace overlap::traces {

/// Empty where the job has no collective that `run` can measure.
Nullable<Window> costliest_window(const JobView& job);

}  // namespace overlap::traces
