#include "recording/step_history.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "recording/late_ranks.h"
#include "recording/rank_log.h"
#include "results/gate/of_traces.h"
#include "support/error.h"
#include "support/files.h"
#include "support/units.h"

namespace overlap::recording {
namespace {

constexpr double kLastingS = 30;
constexpr std::size_t kMostSlowdowns = 20;

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder,
                                              std::string_view prefix) {
  std::vector<std::filesystem::path> entries;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) entries.push_back(entry.path());
  }
  std::ranges::sort(entries);
  return entries;
}

/// The number that follows the letters at the start of its name.
long number_in(const std::filesystem::path& path) {
  const std::string name = path.filename();
  return std::strtol(name.c_str() + std::min(name.find_first_of("0123456789"), name.size()),
                     nullptr, 10);
}

Arrivals read_arrivals(const std::filesystem::path& recording, std::span<const StepTime> steps) {
  Arrivals arrivals(steps);
  std::vector<std::filesystem::path> samples = entries_of(watch_folder(recording), "sample-");
  samples.push_back(recording / "dumps");
  for (const std::filesystem::path& sample : samples) {
    hangs::DumpFiles files = hangs::find_dumps({sample.string()});
    files.notes.clear();
    hangs::JobDumps dumps = hangs::read_dumps(files);
    arrivals.add(hangs::Job(dumps));
  }
  return arrivals;
}

void add_comparison(Slowdown& slowdown, const std::filesystem::path& recording,
                    const std::filesystem::path& slow) {
  slowdown.traces = slow.filename().string();
  try {
    const Json compared = results::compare_traces(results::load_side(recording / "traces", ""),
                                                  results::load_side(slow, ""), kLeastSlowdown);
    const auto findings = read<results::StepChange>(compared).findings;
    slowdown.findings = encode(findings);
    if (slowdown.ranks.empty() && !findings.empty() &&
        findings[0].cause == traces::Cause::straggler && findings[0].rank)
      slowdown.ranks = {*findings[0].rank};
  } catch (const Error&) {
    return;  // the answer gives the command, which says why not
  }
}

}  // namespace

std::vector<StepTime> read_step_times(const std::filesystem::path& recording) {
  const std::vector<std::filesystem::path> files = entries_of(watch_folder(recording), "rank");
  if (files.empty()) return {};
  const long lowest = number_in(std::ranges::min(files, {}, number_in));
  std::vector<StepTime> latest;  // where that rank was started more than once
  for (const std::filesystem::path& file : files) {
    if (number_in(file) != lowest) continue;
    const std::string bytes = read_system_file(file);
    std::vector<StepTime> steps;
    for (std::size_t at = 0; at + sizeof(StepTime) <= bytes.size(); at += sizeof(StepTime)) {
      StepTime step;
      std::memcpy(&step, bytes.data() + at, sizeof step);
      if (step.time_s > 0 && std::isfinite(step.time_s) && std::isfinite(step.end_unix_s))
        steps.push_back(step);
    }
    if (!steps.empty() && (latest.empty() || steps.back().end_unix_s > latest.back().end_unix_s))
      latest = std::move(steps);
  }
  return latest;
}

Slowdown slowdown_of(const SlowStretch& stretch, std::span<const StepTime> steps) {
  return {.step = steps[stretch.begin].step,
          .last_step = stretch.end < steps.size() ? Count(steps[stretch.end - 1].step) : Count(),
          .change = stretch.change(),
          .before_s = stretch.before_s,
          .step_s = stretch.step_s};
}

bool has_lasted(const SlowStretch& stretch, std::span<const StepTime> steps) {
  return steps[stretch.end - 1].end_unix_s - steps[stretch.begin].end_unix_s >= kLastingS;
}

StepHistory read_step_history(const std::filesystem::path& recording, double least_change) {
  const std::vector<StepTime> steps = read_step_times(recording);
  if (steps.empty()) return {};
  std::vector<double> times;
  times.reserve(steps.size());
  for (const StepTime& step : steps) times.push_back(step.time_s);
  StepHistory history{.watched = WatchedSteps{steps[0].step, steps.back().step, median(times)}};
  std::vector<SlowStretch> stretches = find_slow_stretches(steps, least_change);
  if (stretches.empty()) return history;

  const Arrivals arrivals = read_arrivals(recording, steps);
  const std::vector<std::filesystem::path> traces = entries_of(recording, kSlowTracesPrefix);
  // Those that cost the most time are kept.
  std::ranges::stable_sort(stretches, {}, [](const SlowStretch& one) {
    return (one.before_s - one.step_s) * static_cast<double>(one.end - one.begin);
  });
  for (const SlowStretch& stretch : stretches) {
    Slowdown slowdown = slowdown_of(stretch, steps);
    const hangs::Ranks late = arrivals.late_ranks(stretch);
    slowdown.ranks.assign(late.begin(), late.end());
    const auto traced = std::ranges::find_if(traces, [&](const std::filesystem::path& folder) {
      return number_in(folder) >= slowdown.step &&
             number_in(folder) <= slowdown.last_step.or_else(INFINITY);
    });
    if (stretch.end < steps.size() && !has_lasted(stretch, steps) && late.empty() &&
        traced == traces.end())
      continue;
    if (traced != traces.end()) add_comparison(slowdown, recording, *traced);
    history.slowdowns.push_back(std::move(slowdown));
    if (history.slowdowns.size() == kMostSlowdowns) break;
  }
  std::ranges::sort(history.slowdowns, {}, [](const Slowdown& one) { return +one.step; });
  return history;
}

}  // namespace overlap::recording
