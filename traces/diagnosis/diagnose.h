#pragma once

#include <optional>

#include "traces/analysis/rank_record.h"
#include "traces/diagnosis/records.h"

namespace overlap::traces {

/// A gain under this share of the step is not worth acting on, and within a replay's error.
inline constexpr double kLeastGain = 0.01;

/// Its calls have been matched.
struct JobToDiagnose {
  JobRanks ranks;
  std::optional<std::size_t> straggler;
};

/// `comm_scale` asks what a step would take if transfers took that many times as long.
Diagnosis diagnose(std::vector<JobToDiagnose> jobs, std::optional<double> comm_scale,
                   std::vector<std::string>& warnings);

/// What weakens all that a replay says, whatever it finds. Empty where nothing does.
std::string replay_warning(const ReplayedJob& job);

}  // namespace overlap::traces
