#include "planner/costs/uncertainty.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

// Judgements, since there is nothing to fit them to. They add to the interval's ends as
// independent errors do, in logarithms.
constexpr double kForAFeature = 0.08;
constexpr double kForADoubling = 0.04;

bool has_experts(const results::Traits& traits) {
  return std::ranges::count(traits.features, "experts") > 0;
}

void add_traits(Checked& checked, const results::Traits& traits) {
  checked.features.insert(checked.features.end(), traits.features.begin(), traits.features.end());
  for (const auto& [name, value] : traits.sizes) {
    Interval& range = checked.ranges.try_emplace(name, Interval{value, value}).first->second;
    range = {std::min<double>(range.low, value), std::max<double>(range.high, value)};
  }
}

}  // namespace

Uncertainty uncertainty_of(const results::Traits& traits, Checked checked,
                           const MeasuredStep* measured, double parameters) {
  Interval held_out = has_experts(traits) ? checked.with_experts : checked.measured_over_predicted;
  double coverage = has_experts(traits) ? checked.coverage_with_experts : checked.coverage;
  if (measured != nullptr && measured->parameters == parameters) {
    held_out = has_experts(traits) ? checked.after_measured_step_with_experts
                                   : checked.after_measured_step;
    coverage = checked.coverage_after_measured_step;
  } else if (measured != nullptr && !has_experts(traits) && !has_experts(measured->traits)) {
    held_out = checked.after_another_models_step;
    coverage = checked.coverage_after_measured_step;
  }
  if (checked.features.empty())
    return {held_out, {"any step without a fitted --trainer"}, coverage};
  if (measured != nullptr) add_traits(checked, measured->traits);
  Uncertainty uncertainty{.coverage = coverage};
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

  uncertainty.measured_over_predicted = {1 / widened(held_out.low), widened(held_out.high)};
  return uncertainty;
}

}  // namespace overlap::planner
