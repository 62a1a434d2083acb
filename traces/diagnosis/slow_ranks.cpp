#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>

#include "support/units.h"
#include "traces/diagnosis/advice.h"
#include "traces/diagnosis/causes.h"
#include "traces/diagnosis/own_time.h"
#include "traces/diagnosis/wording.h"

namespace overlap::traces {
namespace {

/// A rank is slow if it takes this share of a step longer than its peers in three steps of four.
constexpr double kLeastExcess = 0.02;
/// An excess under this share of the worst is left alone, and not credited to that straggler.
constexpr double kLeastShareOfWorst = 0.3;

/// Where its peers lose this share of a rank's excess in the same way, the cause is the whole
/// job's.
constexpr double kMostShared = 0.5;

/// What a rank has more of, step after step, than a rank that does the same work.
struct Excess {
  std::size_t rank = 0, peer = 0;
  FindingReason kind{};
  double time = 0;
  std::map<std::int32_t, double> by_label;  ///< shared among those that have more than the peer's
  double from_more_tasks = 0;               ///< a share of it

  FindingReason reason() const {
    return kind == FindingReason::compute && from_more_tasks > 0.5 ? FindingReason::more_work
                                                                   : kind;
  }
};

/// How many times as long each rank's tasks take, by their labels. Empty where nothing changes.
using LabelScales = std::vector<std::vector<double>>;

ReplayScenario scaled_by(LabelScales scales) {
  return {
      [all = std::make_shared<LabelScales>(std::move(scales))](std::size_t rank, const Node& task) {
        return (*all)[rank].empty() ? 1 : (*all)[rank][task.label];
      }};
}

std::string straggler_words(const Finding& finding, bool several, double slower) {
  const char* s = several ? "" : "s";
  const char* is = several ? "are" : "is";
  const std::string place = in_place(*finding.where);
  switch (*finding.reason) {
    case FindingReason::compute:
      return fmt::format("compute{} {} slower than the others", s, format_share(slower));
    case FindingReason::more_work:
      return fmt::format("{} given more work than the others, mostly{}", is, place);
    case FindingReason::copies:
      return fmt::format("take{} longer than the others to copy data{}", s, place);
    case FindingReason::unknown:
      return fmt::format("{} held up by something that was not recorded", is);
    default:
      return fmt::format("{} late, waiting for {}{}", is, host_activity(*finding.reason), place);
  }
}

class SlowRanks {
 public:
  SlowRanks(JobModel& job, const PipelineStages& stages) : job_(job), stages_(stages) {
    for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) own_.emplace_back(job, rank);
  }

  LocatedFindings find() && {
    add_stragglers();
    if (stages_.size() > 1) add_stage_imbalance();
    return std::move(found_);
  }

 private:
  std::vector<double> times_of(const std::vector<std::size_t>& ranks, FindingReason kind) const {
    std::vector<double> times;
    times.reserve(ranks.size());
    for (const std::size_t rank : ranks) times.push_back(own_[rank].in_median_step(kind));
    return times;
  }

  void share_among_labels(Excess& excess) const {
    std::map<Label, OwnTime::OfLabel> peers;
    for (std::size_t i = 0; i < own_[excess.peer].by_label.size(); ++i)
      peers[job_.graph(excess.peer).labels[i]] = own_[excess.peer].by_label[i];
    double total = 0;
    for (std::int32_t i = 0; i < std::ssize(own_[excess.rank].by_label); ++i) {
      const Label& label = job_.graph(excess.rank).labels[i];
      const OwnTime::OfLabel& ours = own_[excess.rank].by_label[i];
      const OwnTime::OfLabel& theirs = peers[label];
      if (kind_of_time(label) != excess.kind || ours.time <= theirs.time) continue;
      total += excess.by_label[i] = ours.time - theirs.time;
      if (ours.tasks > 1.1 * theirs.tasks) excess.from_more_tasks += ours.time - theirs.time;
    }
    for (auto& [label, time] : excess.by_label) time *= std::min(excess.time / total, 1.0);
    excess.from_more_tasks /= total;
  }

  /// Over each stage's median rank, or else over its fastest.
  std::vector<Excess> excesses_of(FindingReason kind, bool over_fastest) const {
    std::vector<Excess> excesses;
    for (std::vector<std::size_t> stage : stages_) {
      // A rank that nobody is seen to wait for holds up nobody.
      std::erase_if(stage, [&](std::size_t rank) {
        return std::ranges::binary_search(job_.unmatched_ranks, rank);
      });
      if (stage.size() < 2) continue;
      const std::vector<double> times = times_of(stage, kind);
      const std::size_t peer = stage[over_fastest ? std::ranges::min_element(times) - times.begin()
                                                  : position_of_median(times)];
      const double shared =
          std::ranges::count(kAvoidableHostWork, kind) > 0 ? own_[peer].in_median_step(kind) : 0;
      for (const std::size_t rank : stage) {
        std::vector<double> more = own_[rank].more_than(own_[peer], kind);
        std::ranges::sort(more);
        if (more.empty() || more[(more.size() - 1) / 4] <= kLeastExcess * job_.usual_step_ns())
          continue;
        if (shared > kMostShared * median(more)) continue;
        share_among_labels(excesses.emplace_back(Excess{rank, peer, kind, median(more)}));
      }
    }
    std::erase_if(excesses, [](const Excess& excess) { return excess.by_label.empty(); });
    return excesses;
  }

  void add_stragglers() {
    std::vector<Excess> excesses;
    for (const FindingReason kind : kKindsOfTime)
      std::ranges::move(excesses_of(kind, /*over_fastest=*/false), std::back_inserter(excesses));
    if (excesses.empty()) return;
    // Only the excess that lies on the critical path costs anything.
    std::map<std::pair<std::size_t, std::optional<FindingReason>>, double> path;
    for (const Stretch& stretch : job_.critical_path)
      path[{stretch.rank, kind_of_time(job_.label_of(stretch))}] += stretch.length();
    const auto cost = [&](const Excess& excess) {
      return std::min(excess.time, path[{excess.rank, excess.kind}]);
    };
    const Excess worst = std::ranges::max(excesses, {}, cost);
    if (!job_.is_notable(cost(worst))) return;
    // Waiting for it in a call that was not recorded looks like the host's time, on most ranks.
    if (worst.kind != FindingReason::host) {
      std::erase_if(excesses, [](auto& excess) { return excess.kind == FindingReason::host; });
      std::ranges::move(excesses_of(FindingReason::host, /*over_fastest=*/true),
                        std::back_inserter(excesses));
    }
    std::erase_if(excesses, [&](auto& excess) {
      return excess.rank != worst.rank && excess.time < kLeastShareOfWorst * cost(worst);
    });
    LabelScales scales(job_.ranks.size());
    for (const Excess& excess : excesses) {
      scales[excess.rank].resize(own_[excess.rank].by_label.size(), 1);
      for (const auto& [label, time] : excess.by_label)
        scales[excess.rank][label] = 1 - time / own_[excess.rank].by_label[label].time;
    }
    const ReplayScenario like_their_peers = scaled_by(std::move(scales));
    const double gain = job_.gain_of(like_their_peers);
    if (gain < kLeastGainBeyondNoise * job_.usual_step_ns() ||
        (worst.reason() == FindingReason::compute && !job_.is_beyond_noise_of_compute(gain)))
      return;
    found_.push_back({straggler_finding(excesses, worst, gain),
                      job_.stretches([&](std::size_t rank, const Node& task) {
                        return rank == worst.rank && worst.by_label.contains(task.label);
                      })});
    job_.claim(like_their_peers);
  }

  /// Labels of other kinds are there with no time, to show which code the rank runs.
  LabelTimes times_by_label(std::size_t rank, FindingReason kind) const {
    LabelTimes times;
    for (std::size_t i = 0; i < own_[rank].by_label.size(); ++i) {
      const Label& label = job_.graph(rank).labels[i];
      times[&label] = kind_of_time(label) == kind ? own_[rank].by_label[i].time : 0;
    }
    return times;
  }

  Finding straggler_finding(const std::vector<Excess>& excesses, const Excess& worst,
                            double gain) const {
    std::vector<std::size_t> named{worst.rank};
    std::set<std::size_t> others;
    bool others_may_wait = true;
    for (const Excess& excess : excesses) {
      if (excess.rank == worst.rank) continue;
      if (excess.kind == worst.kind && excess.time >= worst.time / 2) {
        named.push_back(excess.rank);
      } else {
        others.insert(excess.rank);
        others_may_wait &= excess.kind == FindingReason::host && worst.kind != excess.kind;
      }
    }
    for (const std::size_t rank : named) others.erase(rank);
    const CodePlace place = locate_growth(times_by_label(worst.rank, worst.kind),
                                          times_by_label(worst.peer, worst.kind));
    Finding finding{.cause = Cause::straggler,
                    .gain_ns = gain,
                    .where = place.where,
                    .rank = job_.ranks[worst.rank]->rank,
                    .reason = worst.reason()};
    const double slower = worst.time / own_[worst.peer].in_median_step(worst.kind);
    finding.text =
        fmt::format("{} {}: {}.", capitalised(job_.name_of_ranks(named)),
                    straggler_words(finding, named.size() > 1, slower), job_.of_each_step(gain));
    if (const std::string rest = job_.name_of_ranks({others.begin(), others.end()});
        !others.empty()) {
      finding.caveat =
          others_may_wait
              ? "The extra CPU time of " + rest + " is taken as waiting that was not recorded."
              : "Some of that gain needs " + rest + " to catch up as well.";
    }
    if (!job_.missing_ranks.empty()) {
      add_sentence(finding.caveat,
                   job_.missing_ranks + ", so another may be as late, and the gain smaller.");
    }
    advise(finding, evidence_in(job_, place));
    return finding;
  }

  /// By stage, its median rank's.
  std::vector<double> stage_times(FindingReason kind) const {
    std::vector<double> by_stage;
    for (const std::vector<std::size_t>& stage : stages_) {
      const std::vector<double> times = times_of(stage, kind);
      by_stage.push_back(times[position_of_median(times)]);
    }
    return by_stage;
  }

  /// Each stage's compute takes as long as `scale_of` its time says. gloo does not record the wait
  /// for a send, so there a light stage's CPU time beyond the heaviest's is taken as waiting.
  template <class ScaleOf>
  ReplayScenario with_stages(const std::vector<double>& loads, ScaleOf scale_of) const {
    const std::vector<double> hosts = stage_times(FindingReason::host);
    const double needed = hosts[std::ranges::max_element(loads) - loads.begin()];
    LabelScales scales(job_.ranks.size());
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      for (const std::size_t rank : stages_[i]) {
        const bool waits = job_.graph(rank).features.on_cpu && hosts[i] > needed;
        for (const Label& label : job_.graph(rank).labels) {
          scales[rank].push_back(label.category == TimeCategory::compute ? scale_of(loads[i])
                                 : waits && label.is_plain_host()        ? needed / hosts[i]
                                                                         : 1);
        }
      }
    }
    return scaled_by(std::move(scales));
  }

  /// The gain is that of bringing the heavy stages down to the mean.
  void add_stage_imbalance() {
    const std::vector<double> loads = stage_times(FindingReason::compute);
    if (!(std::ranges::min(loads) > 0)) return;
    const double even = mean(loads);
    const ReplayScenario lighter =
        with_stages(loads, [&](double load) { return std::min(even / load, 1.0); });
    const double gain = job_.gain_of(lighter);
    const std::size_t heaviest = std::ranges::max_element(loads) - loads.begin();
    const std::vector<std::size_t>& heavy = stages_[heaviest];
    const std::vector<Stretch> places = job_.stretches([&](std::size_t rank, const Node& task) {
      return task.category == TimeCategory::compute && std::ranges::binary_search(heavy, rank);
    });
    if (gain < kLeastGainBeyondNoise * job_.usual_step_ns() || places.empty()) return;
    std::string stage = fmt::format("Pipeline stage {} of {}", heaviest + 1, stages_.size());
    if (heaviest + 1 == stages_.size()) stage = "The last stage";
    if (!job_.missing_ranks.empty()) stage = "One pipeline stage";
    const double others = (even * loads.size() - loads[heaviest]) / (loads.size() - 1);
    const double moved = job_.gain_of(with_stages(loads, [&](double load) { return even / load; }));
    const CodePlace place = job_.locate(places);
    Finding finding{.cause = Cause::stage_imbalance,
                    .gain_ns = gain,
                    .text = fmt::format(
                        "{} ({}) computes for {} a step, and the other stages for {}: {}.", stage,
                        job_.name_of_ranks(heavy), show(Unit::nanoseconds, loads[heaviest]),
                        show(Unit::nanoseconds, others), job_.of_each_step(gain)),
                    .where = place.where,
                    .rank = job_.ranks[heavy[0]]->rank};
    finding.expected_gain_ns = std::max(moved, 0.0);
    if (job_.is_notable(gain - moved))
      finding.caveat = "That brings it down to the stages' mean, and no other takes on its work.";
    if (heavy.size() == 1)
      add_sentence(finding.caveat,
                   "No other rank does the same work, so this one may be slow instead.");
    advise(finding, evidence_in(job_, place));
    found_.push_back({finding, places});
    job_.claim(lighter);
  }

  JobModel& job_;
  const PipelineStages& stages_;
  std::vector<OwnTime> own_;  // by rank
  LocatedFindings found_;
};

}  // namespace

LocatedFindings find_slow_ranks(JobModel& job, const PipelineStages& stages) {
  return job.ranks.size() == 1 ? LocatedFindings() : SlowRanks(job, stages).find();
}

}  // namespace overlap::traces
