#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "traces/diagnosis/critical_path.h"
#include "traces/diagnosis/group_roles.h"
#include "traces/diagnosis/locations.h"
#include "traces/diagnosis/records.h"
#include "traces/replay/replay.h"

/// The one model behind every finding: a job's usual step, that step's critical path, and what a
/// change would take off it. A rank is a position in `ranks`, and times are in nanoseconds.
namespace overlap::traces {

/// Healthy ranks differ a little, some rank always comes last, and Python always takes some time.
inline constexpr double kLeastGainBeyondNoise = 0.03;
/// Cores share their caches and their power, so the same ops differ more from one to another.
inline constexpr double kLeastGainBetweenCores = 0.1;

/// These tasks take no time.
ReplayScenario without(TaskFilter tasks);

std::vector<double> lengths_of(const StepSpans& steps);

/// Of an even number of values, the position of the smaller of the middle two.
std::size_t position_of_median(const std::vector<double>& values);

/// Which of a rank's steps are alike.
struct UsualSteps {
  explicit UsualSteps(const std::vector<double>& lengths);

  std::size_t median = 0;  ///< a position
  double longest = 0;      ///< a longer step holds a pause

  bool is_pause(double length) const { return length > longest; }
};

/// A finding, with the stretches of the usual step in which it loses its time.
struct LocatedFinding {
  Finding finding;
  std::vector<Stretch> places;
};

class JobModel {
 public:
  /// Its calls have been matched, and each of its ranks has a step with work.
  explicit JobModel(const JobRanks& job);

  const JobRanks& ranks;
  std::vector<StepSpans> steps;   ///< by rank, as recorded
  std::vector<UsualSteps> usual;  ///< by rank
  /// The rank whose steps stand for the job's: the median one by their length.
  std::size_t reference = 0;
  PathFinder paths;
  std::vector<Stretch> critical_path;  ///< of the usual step, in order of time
  GroupRoles roles;
  /// The ranks that communicate, and whose calls all lack a partner.
  std::vector<std::size_t> unmatched_ranks;
  /// "Only 2 of 128 ranks are here", or nothing where no collective lacks a rank.
  std::string missing_ranks;
  double missing_kernels_share = 0;  ///< the most of any rank

  const StepSpan& usual_step() const { return steps[reference][usual[reference].median]; }
  double usual_step_ns() const { return usual_step().length(); }
  bool is_usual(std::size_t rank, const StepSpan& step) const {
    return !usual[rank].is_pause(step.length());
  }
  bool is_notable(double time_ns) const { return time_ns > kLeastGain * usual_step_ns(); }
  /// For a gain from ranks that take unequal times for the same work.
  bool is_beyond_noise_of_compute(double gain) const {
    const bool on_cpu = graph(reference).features.on_cpu;
    return gain >= (on_cpu ? kLeastGainBetweenCores : kLeastGainBeyondNoise) * usual_step_ns();
  }
  /// Over all ranks, of `steps` or of a replay's.
  double mean_usual_step(const std::vector<StepSpans>& by_rank) const;
  /// Empty where the trace marks no steps.
  std::string name_of_step(std::size_t rank, std::int32_t step) const;
  /// A time of a rank's graph on the job's common clock, from the start of the usual step.
  double since_usual_step(std::size_t rank, double time) const;

  const Graph& graph(std::size_t rank) const { return ranks[rank]->graph; }
  /// For a stretch without a node, one that stands for what was not recorded.
  const Node& node_of(const Stretch& stretch) const;
  const Label& label_of(const Stretch& stretch) const;

  /// The stretches of the critical path whose tasks are `wanted`.
  std::vector<Stretch> stretches(const TaskFilter& wanted) const;
  LabelTimes time_by_label(std::span<const Stretch> some) const;
  CodePlace locate(std::span<const Stretch> some) const {
    return traces::locate(time_by_label(some));
  }

  /// What `scenario` takes off the usual step, less any time that is claimed.
  double gain_of(const ReplayScenario& scenario) const;
  /// Puts what `scenario` gains down to one cause, so that no later one is credited with it.
  void claim(const ReplayScenario& scenario);

  /// "28.0 ms of each 108 ms step"
  std::string of_each_step(double time_ns) const;
  /// "rank 5", "ranks 6, 7" or "device 1"
  std::string name_of_ranks(const std::vector<std::size_t>& some) const;

 private:
  void find_missing_ranks();
  double gain_between(const std::vector<StepSpans>& before,
                      const std::vector<StepSpans>& after) const;

  std::optional<ReplayScenario> claimed_;
  std::vector<StepSpans> replayed_, replayed_as_claimed_;
};

}  // namespace overlap::traces
