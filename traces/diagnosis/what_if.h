#pragma once

#include <optional>
#include <string>
#include <vector>

#include "traces/diagnosis/call_patterns.h"
#include "traces/diagnosis/gradient_buckets.h"
#include "traces/diagnosis/job_changes.h"

/// Turns changes of a job's settings into a scenario for its replay. `--what-if` answers with that,
/// and findings choose their advice by it.
namespace overlap::traces {

class WhatIfModel {
 public:
  explicit WhatIfModel(const JobModel& job);

  const CallPattern& pattern(std::size_t rank, std::int32_t call) const {
    return patterns_[rank].calls[call];
  }

  /// Why the trace cannot show what these changes would do. Empty where it can.
  std::string obstacle_to(const JobChanges& changes) const;
  /// What the prediction for them assumes, if anything.
  std::string caveat_of(const JobChanges& changes) const;
  /// Only for changes that have no obstacle. It refers to this model.
  ReplayScenario scenario_of(const JobChanges& changes) const;

  /// The largest round `bucket_cap_mb` that leaves nearly the least of DDP's reductions exposed.
  std::optional<double> best_bucket_cap_mb() const;
  /// Whether DDP's gradients were recorded one by one, so that its buckets can be cut anew.
  bool knows_ddps_gradients() const;
  /// These calls run beside the passes that they reduce. One bucket is cut into the best ones.
  ReplayScenario overlapping(const TaskFilter& calls) const;

 private:
  struct Pass {
    const ReducedPass* recorded;
    GradientBuckets buckets;
  };
  class Scales;

  std::vector<const Pass*> ddps_passes(std::size_t rank) const;
  double best_cap(const std::vector<const Pass*>& passes) const;
  bool any_call(const TaskFilter& wanted) const;
  bool gathers_again(std::size_t rank, const Node& task) const;
  bool is_not_made(std::size_t rank, const Node& call, const JobChanges& changes) const;
  double byte_scale(std::size_t rank, std::int32_t call, const JobChanges& changes) const;
  void scale_rank(std::size_t rank, const JobChanges& changes, Scales& scales) const;

  const JobModel& job_;
  // By rank.
  std::vector<CallPatterns> patterns_;
  std::vector<std::vector<Pass>> passes_;
  std::vector<std::vector<double>> latencies_;  // and by kind of call
};

/// The answer to `--what-if` and `--comm-scale`.
WhatIf what_if(const JobModel& job, const WhatIfModel& model, const JobChanges& changes);

}  // namespace overlap::traces
