#pragma once

#include <string>
#include <vector>

#include "traces/diagnosis/records.h"
#include "traces/replay/replay.h"

namespace overlap::traces {

/// A rank's mean step.
struct RankLoad {
  double step = 0, compute = 0, kernels = 0;
  IdleTimes idle;
  std::size_t steps = 0;
};

/// A job, with what each part of its diagnosis needs of it.
struct JobView {
  explicit JobView(const JobRanks& job);

  /// The mean step of the ranks that are waited for.
  double step_if(const Supposition& supposed) const;
  /// What `supposed` takes off the step. `before` is what is supposed already.
  double gain_of(const Supposition& supposed, const Supposition& before = {}) const;

  /// "28.0 ms of each 108 ms step"
  std::string of_each_step(double time_ns) const;
  /// "rank 5", or "device 1"
  std::string name_of_rank(std::size_t index) const;
  /// "Only 2 of 128 ranks are here", or nothing where no collective lacks a rank.
  std::string missing_ranks() const;
  bool has_steps() const { return ranks[0]->graph.has_steps; }

  const JobRanks& ranks;
  std::vector<RankLoad> loads;
  std::vector<double> replayed;  ///< by rank, with nothing changed
  double recorded_step = 0;
  double unrecorded_share = 0;  ///< the most of any rank
};

}  // namespace overlap::traces
