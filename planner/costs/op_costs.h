#pragma once

#include <array>
#include <functional>

#include "planner/costs/hardware.h"
#include "planner/costs/trainer.h"
#include "program/kernel.h"

/// How long an op takes on its device, from a profile's rates or from a calibration.
namespace overlap::planner {

/// The seconds that a local op takes by itself.
using OpCost = std::function<double(const Op&)>;

/// An op's time from its arithmetic and its traffic, or its kind's calibrated cost where the
/// profile has one.
OpCost op_costs(const Hardware& hardware, DType dtype, const Software& software = {});

/// Whether it is a router's GEMM, which a pass through experts has once apart from its gradient's.
bool routes_tokens(const Op& op);

/// What a fused kernel multiplies, which with a causal mask is about half of what is counted.
double executed_flops(const op::FusedAttention& attention);

/// 1, FLOPs and bytes.
using CostTerms = std::array<double, 3>;

/// To pairs of terms and seconds, with no negative term.
LinearCost fit_cost(const std::vector<std::pair<CostTerms, double>>& points);

struct Observation {
  Op op;
  double seconds = 0;
};

/// Fits a cost to each kind of op, by least squares on the relative error with no negative term,
/// and sets the roofline's rates from the same observations.
void calibrate(Hardware& hardware, DType dtype, const std::vector<Observation>& observations);

}  // namespace overlap::planner
