#pragma once

#include "results/load.h"

/// Launches that are there twice. Each one dropped gets a notice.
namespace overlap::results {

/// A log, where the same run is also there as JSON, which has more digits.
void drop_logs_of_known_runs(Loaded& loaded);

/// Copies of a file. As samples, they would pass for launches that agree perfectly.
Loaded without_copies(Loaded loaded);

}  // namespace overlap::results
