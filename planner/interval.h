#pragma once

#include "planner/trainer.h"
#include "results/prediction.h"

namespace overlap::planner {

struct Doubt {
  Interval measured_over_predicted;  ///< 95%
  std::vector<std::string> unchecked;
};

/// The held-out errors, widened for each trait that none of those steps had.
Doubt doubt_about(const results::Traits& traits, const Checked& checked);

}  // namespace overlap::planner
