#include "planner/costs/uncertainty.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

// Judgements, since there is nothing to fit them to. They add to the interval's ends as
// independent errors do, in logarithms.
constexpr double kForAFeature = 0.12;
constexpr double kForADoubling = 0.06;

}  // namespace

Uncertainty uncertainty_of(const results::Traits& traits, const Checked& checked) {
  if (checked.features.empty())
    return {checked.measured_over_predicted, {"any step without a fitted --trainer"}};
  Uncertainty uncertainty;
  double variance = 0;
  for (const std::string& feature : traits.features) {
    if (std::ranges::count(checked.features, feature) > 0) continue;
    variance += kForAFeature * kForAFeature;
    uncertainty.unchecked.push_back(feature);
  }
  for (const auto& [name, value] : traits.sizes) {
    const auto range = checked.ranges.find(name);
    if (range == checked.ranges.end()) continue;
    const double nearest = std::clamp<double>(value, range->second.low, range->second.high);
    if (nearest == value) continue;
    variance += std::pow(kForADoubling * std::log2(value / nearest), 2);
    uncertainty.unchecked.push_back(
        fmt::format("{} {} {:g}", name, value > nearest ? "above" : "below", nearest));
  }
  const auto widened = [&](double end) {
    return std::exp(std::sqrt(std::pow(std::log(end), 2) + variance));
  };
  const Interval& held_out = checked.measured_over_predicted;
  uncertainty.measured_over_predicted = {1 / widened(held_out.low), widened(held_out.high)};
  return uncertainty;
}

}  // namespace overlap::planner
