#pragma once

#include <functional>

#include "planner/hardware.h"
#include "planner/trainer.h"

namespace overlap::planner {

/// The seconds that a local op takes by itself.
using OpCost = std::function<double(const Op&)>;

/// An op's time from its arithmetic and its traffic, or its kind's calibrated cost where the
/// profile has one.
OpCost cost_model(const Hardware& hardware, DType dtype, const Software& software = {});

/// How many times as long an op takes beside a collective that fills a node's links. Empty where
/// the profile has one factor for all ops.
OpCost slowdown_model(const Hardware& hardware);

struct Observation {
  Op op;
  double seconds = 0;
};

/// Fits a cost to each kind of op, by least squares on the relative error with no negative term,
/// and sets the roofline's rates from the same observations.
void calibrate(Hardware& hardware, DType dtype, const std::vector<Observation>& observations);

}  // namespace overlap::planner
