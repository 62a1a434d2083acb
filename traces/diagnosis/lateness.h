#pragma once

#include <optional>

#include "traces/diagnosis/job_view.h"

namespace overlap::traces {

struct Stragglers {
  Finding finding;
  std::vector<bool> ranks;
  bool for_their_host = false;
};

/// The few ranks that most of the waiting in collectives is for, and why they are late. `hint` is
/// one that counting the arrivals has found.
std::optional<Stragglers> find_stragglers(const JobView& job, std::optional<std::size_t> hint);

/// Waiting that is no one rank's fault: in collectives, and between a pipeline's stages.
Finding uneven_arrival(const JobView& job);
Finding pipeline_waits(const JobView& job);

}  // namespace overlap::traces
