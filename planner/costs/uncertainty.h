#pragma once

#include "planner/costs/hardware.h"
#include "planner/costs/trainer.h"
#include "results/prediction.h"

/// How far from a prediction a real step may lie, from the errors on published steps.
namespace overlap::planner {

struct Uncertainty {
  Interval measured_over_predicted;
  std::vector<std::string> unchecked;
  double coverage = 0;  ///< 0 where it was never measured
};

/// The errors on sources that were left out, widened for each trait that none of their steps had.
/// A `measured` step of the same trainer narrows them, and checks its own traits.
Uncertainty uncertainty_of(const results::Traits& traits, Checked checked,
                           const MeasuredStep* measured = nullptr, double parameters = 0);

}  // namespace overlap::planner
