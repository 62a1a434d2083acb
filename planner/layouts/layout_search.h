#pragma once

#include "planner/simulation/forecast.h"

/// Searches the ways to split a job over its ranks, for `plan`.
namespace overlap::planner {

/// The choices that are not to be searched.
struct Pins : workloads::LayoutChoices {
  std::optional<std::int64_t> batch, accumulate;
  bool bucket = false;
};

struct LayoutSearch {
  workloads::Training training;   ///< all but its layout, its micro-batches and its buckets
  std::int64_t global_batch = 0;  ///< sequences in a step
  Pins pins;
};

struct SearchedLayouts {
  results::PlanLaunch summary;
  std::vector<std::pair<workloads::Training, results::StepCase>> layouts;  ///< as below
  double unsimulated_s = INFINITY;  ///< no layout that may fit, and was left out, is faster
};

/// Layouts that safely fit come first, and then those that are borderline but are expected to fit,
/// each fastest first. Every workable layout gets a lower bound. The most promising are simulated
/// until the list is full and no other can beat its first, or until a fixed amount of work is done.
/// Where none fits, it looks for a larger job that does. Refuses a search with no workable layout.
SearchedLayouts search_layouts(
    const LayoutSearch& search, const CostInputs& inputs,
    const std::function<results::StepConfig(const workloads::Training&)>& describe);

}  // namespace overlap::planner
