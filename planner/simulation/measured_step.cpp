#include "planner/simulation/measured_step.h"

#include <cmath>

#include "support/error.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

/// No published step is near so far off. A wrong unit or a micro-batch's time is.
constexpr double kMostSlower = 5, kMostFaster = 3;

/// One number cannot say which part of a cluster is off. So each part takes a share of the error
/// that grows with how much the step depends on it, and with how much it differs between clusters.
/// These are judgements of the latter, as deviations of logarithms.
constexpr double kSpreadOfAll = 0.08;
constexpr std::pair<Number MeasuredStep::*, double> kSpreads[] = {
    {&MeasuredStep::device_factor, 0.08},
    {&MeasuredStep::node_factor, 0.1},
    {&MeasuredStep::network_factor, 0.25},
    {&MeasuredStep::host_factor, 0.25}};

}  // namespace

MeasuredStep calibrate_to(double step_s, const StepModel& model, CostInputs inputs,
                          const results::StepConfig& config) {
  inputs.hardware.measured_step.reset();
  const results::StepCase assumed = forecast(model, inputs, config, /*details=*/false);
  if (step_s > kMostSlower * assumed.step_s || step_s < assumed.step_s / kMostFaster) {
    throw bad_input(
        "--measured-step is {}, and this step is predicted to take {}. That is too far apart to be "
        "the same work. Give the seconds of one whole step, over all micro-batches, with the flags "
        "of the job that ran.",
        format_seconds(step_s), show(assumed.step_s));
  }
  const MeasuredStep plain{step_s, inputs.software.trainer.name, config.parameters,
                           assumed.traits.value()};
  const auto predicted_s = [&](const MeasuredStep& factors) {
    inputs.hardware.measured_step = factors;
    return Simulator(model.graph(), inputs.cost_model()).step_s();
  };
  std::vector<double> shares;
  for (const auto& [factor, spread] : kSpreads) {
    MeasuredStep slower = plain;
    slower.*factor = 1.1;
    const double dependence = std::log(predicted_s(slower) / assumed.step_s) / std::log(1.1);
    shares.push_back(1 + dependence * std::pow(spread / kSpreadOfAll, 2));
  }
  const auto moved_by = [&](double distance) {
    MeasuredStep moved = plain;
    for (std::size_t i = 0; i < shares.size(); ++i)
      moved.*kSpreads[i].first = std::exp(distance * shares[i]);
    return moved;
  };
  // Every share is at least 1, and a step grows with each factor, so the answer lies within the
  // whole error. Twice that allows for the share of a call that slows compute.
  const double error = 2 * std::abs(std::log(step_s / assumed.step_s));
  Interval distance{-error, error};
  while (distance.width() > 1e-7) {
    const double middle = (distance.low + distance.high) / 2;
    (predicted_s(moved_by(middle)) < step_s ? distance.low : distance.high) = middle;
  }
  return moved_by(distance.low);
}

}  // namespace overlap::planner
