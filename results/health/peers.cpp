#include "results/health/peers.h"

#include <algorithm>
#include <boost/math/distributions/normal.hpp>

namespace overlap::results {
namespace {

// Losses of speed: the least that is slow, the least between only two sets, and what is slow
// however much the others spread.
constexpr double kSlow = 0.1, kSlowOfTwo = 0.2, kAlwaysSlow = 0.3;
/// How often noise alone may make one of a night's sets slow.
constexpr double kFalseNights = 0.005;
constexpr double kMuchFaster = 0.25;
constexpr double kTier = 0.125;

struct Value {
  const Trial* trial;
  double value;
};

/// What is usual among some sets of hosts, and how far below it is slow. Both are logarithms.
struct Norm {
  double level = NAN, margin = NAN;
};

double upper_median(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + values.size() / 2);
  return values[values.size() / 2];
}

double log_loss(double share) { return share < 1 ? -std::log1p(-share) : INFINITY; }

/// The level is the median set's. But in a small cluster one slow host spoils most of the pairs,
/// and the median host's median is then far above that. A tier of the network is not so far.
Norm norm_of(const std::vector<Value>& values, const Limits& limits) {
  if (values.size() < 2) return {};
  std::map<std::string_view, std::vector<double>> by_host;
  for (const auto& [trial, value] : values) {
    for (const std::string& host : trial->hosts) by_host[host].push_back(value);
  }
  std::vector<double> usual, above, apart, errors;
  for (const auto& [host, own] : by_host) usual.push_back(upper_median(own));
  std::vector<double> all;
  for (const Value& one : values) all.push_back(one.value);
  const double of_sets = upper_median(all), of_hosts = upper_median(usual);
  const double level = of_hosts - of_sets > log_loss(kTier) ? of_hosts : of_sets;
  for (const auto& [trial, value] : values) {
    if (value > level) above.push_back(value - level);
    apart.push_back(std::abs(value - level));
    errors.push_back(trial->noise);
  }
  // Faults are on the slow side, so the fast side shows the noise; unless that is a faster tier.
  const double spread =
      values.size() < 4 || above.empty() ? 0 : 1.4826 * std::min(median(above), median(apart));
  const double z = quantile(complement(boost::math::normal(), kFalseNights / values.size()));
  const double margin =
      std::clamp(z * std::max(spread, median(errors)),
                 log_loss(values.size() == 2 ? kSlowOfTwo : kSlow), log_loss(kAlwaysSlow));
  return {level, std::max(margin, log_loss(limits.threshold))};
}

bool has_speed(const Trial& trial) { return trial.state != State::failed && !trial.hosts.empty(); }

}  // namespace

void hold_against_peers(SweepTrials& sweep, const Limits& limits) {
  std::map<int, std::vector<Value>> nights;
  std::vector<Value> current;
  std::size_t fullest = 0;
  for (const Trial& trial : sweep.trials) {
    if (has_speed(trial)) nights[trial.night].push_back({&trial, trial.speed});
    if (trial.recent) fullest = std::max(fullest, nights[trial.night].size());
  }
  for (const Trial* trial : current_trials(sweep.trials)) {
    if (has_speed(*trial)) current.push_back({trial, trial->speed});
  }
  // A night on which few ran, perhaps only the suspects, is held against all recent ones.
  const Norm overall = norm_of(current, limits);
  std::map<int, Norm> norms;
  for (const auto& [night, values] : nights) {
    const bool full =
        2 * values.size() >= fullest && values.size() >= std::min<std::size_t>(4, current.size());
    norms[night] = full ? norm_of(values, limits) : overall;
  }
  for (Trial& trial : sweep.trials) {
    const bool has_least = limits.least_busbw_GBps.known() && std::isfinite(trial.busbw_GBps);
    if (has_speed(trial)) trial.change = trial.speed - norms[trial.night].level;
    trial.judged = trial.state == State::failed || has_least || std::isfinite(trial.change);
    if (trial.state == State::ok &&
        (trial.change < -norms[trial.night].margin || trial.busbw_GBps < limits.least_busbw_GBps))
      trial.state = State::slow;
  }
  std::vector<double> rates;
  const Trial* fastest = nullptr;
  for (const Trial* trial : current_trials(sweep.trials)) {
    if (std::isfinite(trial->busbw_GBps))
      rates.push_back(trial->busbw_GBps /
                      std::exp(std::isfinite(trial->change) ? trial->change : 0));
    if (trial->change > (fastest != nullptr
                             ? fastest->change
                             : std::max(std::log1p(kMuchFaster), norms[trial->night].margin)))
      fastest = trial;
  }
  if (fastest != nullptr)
    sweep.remarks.push_back(
        {Oddity::faster_set, sweep.label, fastest->hosts, std::expm1(fastest->change)});
  sweep.judged = {sweep.label, current_trials(sweep.trials).size(),
                  rates.empty() ? NAN : median(rates), std::expm1(-norms[0].margin)};
}

void hold_against_baseline(SweepTrials& sweep, const SweepTrials& baseline, const Limits& limits,
                           bool regressed) {
  if (field(sweep.identity, "bytes") != field(baseline.identity, "bytes")) return;
  std::map<Hosts, std::vector<double>> before;
  for (const Trial& trial : baseline.trials) {
    if (has_speed(trial)) before[trial.hosts].push_back(trial.speed);
  }
  for (Trial& trial : sweep.trials) {
    if (has_speed(trial) && before.contains(trial.hosts))
      trial.baseline_change = trial.speed - median(before[trial.hosts]);
  }
  std::vector<Value> changes;
  for (const Trial* trial : current_trials(sweep.trials)) {
    if (std::isfinite(trial->baseline_change)) changes.push_back({trial, trial->baseline_change});
  }
  Norm norm = norm_of(changes, limits);
  if (changes.size() == 1) {
    // Another setting, or other software, is then the likelier cause.
    if (*sweep.launch->setup != *baseline.launch->setup || sweep.launch->command != "bandwidth")
      return;
    norm = {0, regressed ? log_loss(std::max(kSlow, limits.threshold)) : INFINITY};
  }
  for (Trial& trial : sweep.trials) {
    trial.judged = trial.judged || std::isfinite(trial.baseline_change);
    if (trial.state != State::ok ||
        !(trial.baseline_change < std::min(norm.level, 0.0) - norm.margin))
      continue;
    trial.state = State::slow;
    trial.change = trial.baseline_change;
  }
}

}  // namespace overlap::results
