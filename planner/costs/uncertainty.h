#pragma once

#include "planner/costs/trainer.h"
#include "results/prediction.h"

/// How far from a prediction a real step may lie, from the errors on published steps.
namespace overlap::planner {

struct Uncertainty {
  Interval measured_over_predicted;  ///< 95%
  std::vector<std::string> unchecked;
};

/// The held-out errors, widened for each trait that none of those steps had.
Uncertainty uncertainty_of(const results::Traits& traits, const Checked& checked);

}  // namespace overlap::planner
