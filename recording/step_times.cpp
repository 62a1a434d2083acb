#include "recording/step_times.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "results/overlap_case.h"
#include "support/statistics.h"

namespace overlap::recording {
namespace {

/// One step, by rank.
using JobStep = std::vector<const TimedStep*>;

/// Those that every rank timed, in order.
std::vector<JobStep> common_steps(const std::vector<RankLog>& logs,
                                  std::vector<TimedStep> RankLog::*timed = &RankLog::timed_steps) {
  std::map<double, JobStep> by_number;
  for (const RankLog& log : logs) {
    for (const TimedStep& step : log.*timed) {
      if (step.step.known() && step.time_s.known()) by_number[step.step].push_back(&step);
    }
  }
  std::vector<JobStep> steps;
  for (auto& [number, step] : by_number) {
    if (step.size() == logs.size()) steps.push_back(std::move(step));
  }
  return steps;
}

/// Ranks end a step at different moments, and the mean cancels that.
double time_of(const JobStep& step) {
  double sum = 0;
  for (const TimedStep* own : step) sum += own->time_s;
  return sum / static_cast<double>(step.size());
}

/// A rank's time in collectives includes its waiting for slower ranks, so the least is the
/// communication's. Ranks that make other calls, as a pipeline's stages do, are taken apart.
double communication_in(const JobStep& step) {
  std::map<double, double> least_by_calls;
  for (const TimedStep* own : step) {
    double& least = least_by_calls.try_emplace(own->waited, own->comm_s).first->second;
    least = std::min<double>(least, own->comm_s);
  }
  double most = 0;
  for (const auto& [calls, least] : least_by_calls) most = std::max(most, least);
  return most;
}

std::vector<double> by_rank(const JobStep& step, Count TimedStep::*count) {
  std::vector<double> counts;
  for (const TimedStep* own : step) counts.push_back((own->*count).or_else(0));
  return counts;
}

/// Keeps the steps that have the commonest `count` on every rank, or of equally common ones the
/// highest.
void keep_commonest(std::vector<JobStep>& steps, Count TimedStep::*count) {
  std::map<std::vector<double>, int> times_seen;
  for (const JobStep& step : steps) ++times_seen[by_rank(step, count)];
  const auto commonest = std::ranges::max_element(
      times_seen, {}, [](const auto& seen) { return std::tie(seen.second, seen.first); });
  std::erase_if(steps, [&](auto& step) { return by_rank(step, count) != commonest->first; });
}

std::vector<JobStep> of_kind(std::vector<JobStep> steps, bool in_turn) {
  std::erase_if(steps, [&](const JobStep& step) {
    return std::ranges::any_of(step, [&](auto* own) { return own->in_turn != in_turn; });
  });
  return steps;
}

Seconds median_time(const std::vector<JobStep>& steps) {
  std::vector<double> times(steps.size());
  std::ranges::transform(steps, times.begin(), time_of);
  return times.empty() ? NAN : median(times);
}

}  // namespace

Seconds untraced_step(const std::vector<RankLog>& logs) {
  // Warming up can slow the steps before the trace, and what the profiler leaves behind those
  // after.
  return std::fmin(median_time(common_steps(logs, &RankLog::steps_before_trace)),
                   median_time(of_kind(common_steps(logs), /*in_turn=*/false)));
}

std::optional<double> untraced_step_on_gpu(const std::vector<RankLog>& logs) {
  const Seconds step = untraced_step(logs);
  if (!step.known() || !std::ranges::all_of(logs, &RankLog::on_gpu)) return {};
  return step;
}

MeasuredOverlap measure_overlap(const std::vector<RankLog>& logs) {
  // A step that also logs or evaluates has other calls, and is no sample of the usual one.
  std::vector<JobStep> steps = common_steps(logs);
  keep_commonest(steps, &TimedStep::calls);
  const std::vector<JobStep> as_they_are = of_kind(steps, /*in_turn=*/false);
  std::vector<JobStep> in_turn = of_kind(steps, /*in_turn=*/true);
  keep_commonest(in_turn, &TimedStep::waited);
  const std::size_t count = std::min(as_they_are.size(), in_turn.size());

  std::set<LeftOut> left_out;
  for (const RankLog& log : logs) left_out.insert(log.left_out.begin(), log.left_out.end());
  MeasuredOverlap result{.step_s = median_time(as_they_are),
                         .rounds = count,
                         .left_out = {left_out.begin(), left_out.end()}};
  if (count == 0) {
    result.no_figure = left_out.contains(LeftOut::timed_out)
                           ? "the ranks do not keep to one order of calls"
                           : "the job took too few steps after those that were traced";
    return result;
  }
  result.collectives = std::ranges::max(by_rank(in_turn[0], &TimedStep::waited));
  if (result.collectives == 0) {
    result.no_figure = std::ranges::max(by_rank(in_turn[0], &TimedStep::calls)) == 0
                           ? "no step made a collective call"
                           : "none of the job's calls can safely be made to wait";
    return result;
  }

  results::Rounds rounds;
  for (std::size_t i = 0; i < count; ++i) {
    rounds.comm.push_back(communication_in(in_turn[i]));
    rounds.compute.push_back(time_of(in_turn[i]) - rounds.comm.back());
    rounds.both.push_back(time_of(as_they_are[i]));
  }
  const results::ThreeWay figures = results::three_way(rounds, /*ends_apart=*/false);
  result.step_s = figures.both_s;
  result.in_turn_s = figures.compute_s + figures.comm_s;
  result.comm_s = figures.comm_s;
  result.hidden_share = figures.hidden_share;
  result.hidden_share_interval = figures.hidden_share_interval;
  if (!result.hidden_share.known())
    result.no_figure = "the steps' noise is larger than their communication";
  return result;
}

}  // namespace overlap::recording
