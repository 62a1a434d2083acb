#pragma once

#include "planner/forecast.h"

namespace overlap::planner {

/// The choices that are not to be searched.
struct Pins {
  std::optional<int> tp, pp, cp, ep, virtual_stages;
  std::optional<bool> sequence_parallel;
  std::optional<workloads::Parallel> parallel;
  std::optional<workloads::Recompute> recompute;
  std::optional<workloads::CommOverlap> comm_overlap;
  std::optional<std::int64_t> batch, accumulate;
  bool bucket = false;
};

struct LayoutSearch {
  workloads::Training training;   ///< all but its layout, its micro-batches and its buckets
  std::int64_t global_batch = 0;  ///< sequences in a step
  Pins pins;
};

struct Found {
  results::PlanLaunch summary;
  std::vector<std::pair<workloads::Training, results::StepCase>> layouts;  ///< fastest first
};

/// Every workable layout goes through a Screen, and the most promising through `forecast`, until a
/// fixed amount of work is done. Where none fits, it looks for a larger job that does. Refuses a
/// search with no workable layout.
Found search_layouts(const LayoutSearch& search, const Basis& basis,
                     const std::function<results::Trained(const workloads::Training&)>& describe);

}  // namespace overlap::planner
