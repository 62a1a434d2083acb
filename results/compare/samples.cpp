#include "results/compare/samples.h"

#include <algorithm>

namespace overlap::results {
namespace {

std::vector<double> log_times(std::span<const LaunchSample> samples) {
  std::vector<double> logs;
  logs.reserve(samples.size());
  for (const LaunchSample& sample : samples) logs.push_back(std::log(sample.time));
  return logs;
}

/// Up to a third may be stalls. They stand far off, by a gap that the others' spread cannot make.
void drop_stalls(LaunchSamples& samples) {
  std::ranges::stable_sort(samples, {}, &LaunchSample::time);
  const std::vector<double> logs = log_times(samples);
  if (logs.size() == 2 && logs[1] - logs[0] > 0.6) samples.resize(1);  // nearly twice the time
  for (std::size_t kept = logs.size() - logs.size() / 3; kept < logs.size(); ++kept) {
    const double gap = logs[kept] - logs[kept - 1];
    if (gap < (kept == 2 ? 0.4 : 0.2)) continue;
    const double spreads = kept == 2 ? 20 : kept == 3 ? 12 : 8;
    if (gap > spreads * std::sqrt(variance(std::span(logs).first(kept))))
      return samples.resize(kept);
  }
}

}  // namespace

LaunchSamples samples_of(const CaseHistory& history, const std::string& time_key,
                         const std::string& figure_key) {
  std::map<std::pair<const Launch*, Hosts>, std::pair<std::vector<double>, std::vector<double>>>
      all;
  for (const auto& [launch, result] : history.entries) {
    const auto time = number_at(*result, time_key);
    if (!(time > 0) || !case_failure(*result).empty()) continue;
    auto& [times, figures] = all[{launch, hosts_of(*launch, *result)}];
    times.push_back(*time);
    if (const auto figure = number_at(*result, figure_key); figure > 0) figures.push_back(*figure);
  }
  LaunchSamples samples;
  samples.reserve(all.size());
  for (const auto& [key, values] : all)
    samples.push_back(
        {key.second, median(values.first), values.second.empty() ? NAN : median(values.second)});
  return samples;
}

TimeSamples line_up(LaunchSamples& baseline, LaunchSamples& candidate) {
  std::map<Hosts, LaunchSamples> before, common;
  for (const LaunchSample& sample : baseline) before[sample.hosts].push_back(sample);
  std::size_t repeats = 0;
  for (const LaunchSample& sample : candidate) {
    if (!before.contains(sample.hosts)) continue;
    common.try_emplace(sample.hosts, before[sample.hosts]);
    ++repeats;
  }
  TimeSamples lined;
  const bool one_lone_launch = common.size() == 1 && common.begin()->second.size() == 1;
  if (4 * repeats < 3 * candidate.size() || one_lone_launch) {
    drop_stalls(baseline);
    for (const LaunchSample& sample : baseline) lined.baseline.push_back(sample.time);
    for (const LaunchSample& sample : candidate) lined.candidate.push_back(sample.time);
    return lined;
  }
  LaunchSamples usual;
  for (auto& [hosts, own] : common) {
    drop_stalls(own);
    usual.push_back({hosts, std::exp(mean(log_times(own)))});
  }
  // A set far slower than the others may have stalled in its only launch. It has its own verdict.
  if (usual.size() > 3) drop_stalls(usual);
  std::map<Hosts, double> levels;
  baseline.clear();
  for (const LaunchSample& level : usual) {
    levels[level.hosts] = level.time;
    baseline.insert(baseline.end(), common[level.hosts].begin(), common[level.hosts].end());
  }
  std::erase_if(candidate,
                [&](const LaunchSample& sample) { return !levels.contains(sample.hosts); });
  for (const LaunchSample& sample : baseline)
    lined.baseline.push_back(sample.time / levels[sample.hosts]);
  for (const LaunchSample& sample : candidate)
    lined.candidate.push_back(sample.time / levels[sample.hosts]);
  lined.levels = static_cast<int>(levels.size());
  lined.level_spread = std::sqrt(variance(log_times(usual)));
  return lined;
}

}  // namespace overlap::results
