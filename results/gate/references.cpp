#include "results/gate/references.h"

#include <algorithm>
#include <set>

#include "results/bandwidth_case.h"
#include "results/gate/level.h"
#include "results/gate/thresholds.h"
#include "results/setups.h"

namespace overlap::results {
namespace {

/// Those that have a speed.
Runs timed_runs(std::span<const Run> runs) {
  Runs timed;
  for (const Run& run : runs) {
    if (run.has_speed()) timed.push_back(&run);
  }
  return timed;
}

bool of_one_set(const Runs& runs) {
  return std::ranges::all_of(runs, [&](const Run* run) { return run->hosts == runs[0]->hosts; });
}

/// Splits `runs` wherever `key` changes.
template <class Key>
std::vector<std::span<Run>> split_runs(std::span<Run> runs, Key key) {
  std::vector<std::span<Run>> parts;
  for (auto first = runs.begin(), end = first; first != runs.end(); first = end) {
    end =
        std::find_if(first, runs.end(), [&](const Run& run) { return run.*key != (*first).*key; });
    parts.emplace_back(first, end);
  }
  return parts;
}

/// Each tier of the topology has its own speed, which is never below that of a higher tier. One
/// whose runs all share a host may only show that host's fault, and is held against those below.
class TierLevels {
 public:
  TierLevels(const Runs& runs, const Topology& topology, const Tolerance& tolerance,
             std::size_t fewest)
      : topology_(&topology) {
    std::map<int, Runs> tiers;
    for (const Run* run : runs) tiers[topology.tier_of(run->hosts)].push_back(run);
    Runs so_far;
    for (const auto& [tier, own] : tiers) {
      so_far.insert(so_far.end(), own.begin(), own.end());
      const Levels found = levels_of(common_hosts(own).empty() ? own : so_far, tolerance, fewest);
      levels_[tier];
      for (auto& [lower, known] : levels_) {
        for (const auto& [column, level] : found) {
          if (!(known[column].usual <= level.usual)) known[column] = level;
        }
      }
    }
  }

  const Levels& of(const Run& run) const {
    return std::prev(levels_.upper_bound(topology_->tier_of(run.hosts)))->second;
  }

  /// What the highest tier loses against the lowest, at the largest size.
  double tier_loss() const {
    const Levels &lowest = levels_.begin()->second, &highest = levels_.rbegin()->second;
    return highest.empty()
               ? 0
               : highest.rbegin()->second.usual - lowest.at(highest.rbegin()->first).usual;
  }

 private:
  const Topology* topology_;
  std::map<int, Levels> levels_{{0, {}}};
};

/// The share of the largest size's time that does not grow with the size. It is read from a line
/// through that size and one of half its bytes or less, and is not known without one.
double share_of_latency(const Run& run) {
  const Sample& largest = run.largest();
  for (auto smaller = run.samples.rbegin(); smaller != run.samples.rend(); ++smaller) {
    const double part = smaller->column.bytes / largest.column.bytes;
    if (part <= 0.5 && smaller->column.in_place == largest.column.in_place)
      return std::max((std::exp(smaller->cost - largest.cost) - part) / (1 - part), 0.0);
  }
  return NAN;
}

class RunJudge {
 public:
  RunJudge(const References& references, Experiment& experiment, Health& health)
      : given_(references),
        experiment_(experiment),
        health_(health),
        nights_(split_runs(experiment.runs, &Run::night)),
        tolerance_{-std::log1p(-std::min(references.expected.threshold, 1.0)),
                   experiment.largest_bytes} {}

  void judge() {
    hold_against_peers();
    Runs earlier = timed_runs({experiment_.runs.data(), nights_.back().data()});
    std::erase_if(earlier, [](const Run* run) { return !run->recent; });
    hold_against_earlier(earlier, /*is_baseline=*/false);
    if (given_.baseline != nullptr) hold_against_earlier(timed_runs(given_.baseline->runs), true);
    count_gpus();
    // Whoever gives a floor has said what to expect of the links.
    given_.expected.least_busbw_GBps.known() ? hold_against_floor() : hold_against_links();
    for (const std::span<Run> night : nights_) {
      for (const std::span<Run> repeats : split_runs(night, &Run::hosts)) add_set(repeats);
    }
    const Runs current = current_of(experiment_.sets);
    sweep_.sets = current.size();
    health_.judged_sets.value += std::ranges::count_if(current, &Run::judged);
    health_.sweeps.push_back(sweep_);
  }

 private:
  void remark(RemarkKind kind, double loss = NAN, const Hosts& hosts = {}, const Text& since = {}) {
    health_.remarks.push_back({kind, experiment_.label, hosts, std::expm1(-loss), since});
  }

  void leave_unjudged(const Run& run, Reason reason) {
    if (run.night == experiment_.last_night())
      health_.unjudged_launches.push_back({run.launch->file(), experiment_.label, reason});
  }

  /// A run keeps the first loss that makes it slow.
  static void take_loss(Run& run, const Levels& levels, const Loss& loss, Reason reason) {
    const auto has_level = [&](const Sample& sample) { return levels.contains(sample.column); };
    if (loss.sample == nullptr) return;
    const bool slows = loss.excess > 1 && run.state == State::ok;
    if (slows || !run.judged) run.loss = loss;
    if (slows) run.mark(State::slow, reason);
    run.judged = true;
    run.wholly_judged = run.wholly_judged || std::ranges::all_of(run.samples, has_level);
  }

  void hold_against_peers() {
    constexpr std::size_t enough_peers = 4;
    const Runs recent = current_of(timed_runs(experiment_.runs));
    std::size_t fullest = 0;
    for (const std::span<Run> night : nights_)
      fullest = std::max(fullest, night[0].recent ? night.size() : 0);
    for (const std::span<Run> night : nights_) {
      // A night on which few ran, perhaps only the suspects, is held against all recent ones.
      Runs peers = timed_runs(night);
      if (2 * night.size() < fullest || peers.size() < std::min(enough_peers, recent.size()))
        peers = recent;
      const TierLevels tiers(peers, given_.topology, tolerance_, 2);
      const bool last = night[0].night == experiment_.last_night(), lone = of_one_set(peers);
      for (Run& run : night) {
        if (!run.has_speed()) continue;
        const Levels& levels = tiers.of(run);
        if (!lone) take_loss(run, levels, loss_of(run, levels), Reason::slower_than_peers);
        if (!last) continue;
        describe_sweep(run, lone ? Levels() : levels);
        // Too few hosts reach its speed to blame the rest, and yet they may all be slow.
        if (const Loss gain = loss_of(run, levels, -1);
            !lone && gain.excess > 1 && gain.amount > thresholds::kClearLoss) {
          remark(RemarkKind::faster_set, -gain.amount, run.hosts);
          leave_unjudged(run, Reason::faster_than_peers);
        }
      }
      if (last && tiers.tier_loss() > thresholds::kSlow)
        remark(RemarkKind::tier, tiers.tier_loss());
    }
  }

  /// By the first run that has peers at its largest size, or else by any.
  void describe_sweep(const Run& run, const Levels& levels) {
    const Sample& largest = run.largest();
    if (sweep_.slow_below.known() || largest.column.bytes < experiment_.largest_bytes) return;
    const auto found = levels.find(largest.column);
    const Level level = found != levels.end() ? found->second : Level{largest.cost};
    sweep_.busbw_GBps = largest.busbw_GBps * std::exp(largest.cost - level.usual);
    sweep_.slow_below = std::expm1(-level.margin);
  }

  /// Peers cannot show that all have slowed, but earlier runs can. Each set is held against its own
  /// speed then, and a new one against the usual speed. The margins come from the earlier runs
  /// alone, so many slow hosts cannot widen them.
  void hold_against_earlier(const Runs& earlier, bool is_baseline) {
    if (earlier.empty()) return;
    Tolerance tolerance{tolerance_.least, tolerance_.largest_bytes, true};
    // Without peers, it is the comparison's cases that can tell a loss from noise. Where they show
    // none, a launch must be grossly slower than even the baseline's slowest.
    const bool wary = of_one_set(timed_runs(nights_.back())) && !given_.regressed;
    if (wary) tolerance.least = std::max(tolerance.least, thresholds::kClearLoss);
    const TierLevels tiers(earlier, given_.topology, tolerance, 1);
    std::map<Hosts, Runs> by_set;
    for (const Run* run : earlier) by_set[run->hosts].push_back(run);
    const auto levels_for = [&](const Run& run) {
      Levels levels = tiers.of(run);
      for (const auto& [column, own] : levels_of(by_set[run.hosts], tolerance))
        levels[column].usual = own.usual;
      for (const Run* before : wary&& is_baseline ? earlier : Runs()) {
        for (const Sample& sample : before->samples) {
          Level& level = levels[sample.column];
          level.margin =
              std::fmax(level.margin, sample.cost - level.usual + thresholds::kGrossLoss);
        }
      }
      return levels;
    };
    std::optional<double> shared;
    Text since;
    for (auto night = nights_.rbegin(); night != nights_.rend() && night->front().recent; ++night) {
      const double loss = hold_night(*night, levels_for, is_baseline ? &by_set : nullptr);
      if (std::isnan(loss)) break;
      shared = shared.value_or(loss);
      since = is_baseline ? Text() : night->front().date();
    }
    if (shared) remark(RemarkKind::all_slower, *shared, {}, since);
  }

  /// Where too few hosts have kept their speed, the loss is no host's fault, and is returned.
  template <class LevelsFor>
  double hold_night(std::span<Run> night, LevelsFor levels_for, std::map<Hosts, Runs>* baseline) {
    std::set<std::string_view> hosts, kept;
    std::vector<double> amounts, slow_amounts;
    for (const Run* run : timed_runs(night)) {
      const Loss loss = loss_of(*run, levels_for(*run));
      if (loss.sample == nullptr) continue;
      hosts.insert(run->hosts.begin(), run->hosts.end());
      if (loss.excess <= thresholds::kDoubtfulShare)
        kept.insert(run->hosts.begin(), run->hosts.end());
      amounts.push_back(loss.amount);
      if (loss.excess > 1) slow_amounts.push_back(loss.amount);
    }
    if (amounts.empty()) return NAN;
    // For a lone set, another setting or other software is a likelier cause than its hosts.
    const bool lone = of_one_set(timed_runs(night));
    const Launch& before = *(baseline != nullptr ? given_.baseline : &experiment_)->launch;
    const bool of_hosts =
        lone ? before.holds<BandwidthCase>() && differences_from(before, *night[0].launch).empty()
             : kept.size() >= thresholds::kSupport * hosts.size();
    for (Run& run : night) {
      if (!run.has_speed()) continue;
      const Levels levels = levels_for(run);
      const Loss loss = loss_of(run, levels);
      if (baseline != nullptr && !(*baseline)[run.hosts].empty()) run.baseline_loss = loss.amount;
      take_loss(run, levels, of_hosts ? loss : Loss{loss.amount, 0, loss.sample},
                Reason::slower_than_before);
    }
    if (of_hosts || (lone && (given_.regressed || 2 * slow_amounts.size() <= amounts.size())))
      return NAN;
    if (median(amounts) > std::max(thresholds::kSlow, tolerance_.least)) return median(amounts);
    return slow_amounts.empty() ? NAN : median(slow_amounts);
  }

  /// A host with fewer GPUs than two of its peers is at fault, however fast it is.
  void count_gpus() {
    std::map<std::string_view, int> gpus;
    std::set<const Launch*> seen;
    for (const Run& run : nights_.back()) {
      if (!run.has_speed() || !run.launch->holds<BandwidthCase>() ||
          !seen.insert(run.launch).second)
        continue;
      std::map<std::string_view, int> own;
      for (const RankDevice& device : run.launch->job().devices)
        gpus[device.host] = std::max(gpus[device.host], ++own[device.host]);
    }
    if (gpus.size() < 3) return;
    std::multiset<int, std::greater<>> counts;
    for (const auto& [host, count] : gpus) counts.insert(count);
    const auto is_short = [&](auto& host) {
      return gpus.contains(host) && gpus[host] < *++counts.begin();
    };
    for (Run& run : nights_.back()) {
      std::ranges::copy_if(run.hosts, std::back_inserter(run.short_of_gpus), is_short);
      if (!run.short_of_gpus.empty() && run.has_speed()) run.mark(State::slow, Reason::fewer_gpus);
    }
  }

  /// Both halves of the largest size must reach it.
  void hold_against_floor() {
    for (Run& run : experiment_.runs) {
      if (!run.has_speed() || std::isnan(run.largest().busbw_GBps)) continue;
      run.judged = run.wholly_judged = true;
      if (run.least_busbw_GBps() < given_.expected.least_busbw_GBps)
        run.mark(State::slow, Reason::under_floor);
    }
  }

  /// What peers cannot show, as they share it: sockets, and links that are far from full.
  void hold_against_links() {
    std::vector<double> losses;
    bool sockets = false;
    for (Run& run : nights_.back()) {
      if (!run.has_speed() || run.state != State::ok || !run.launch->network) continue;
      const Network& network = *run.launch->network;
      const Sample& largest = run.largest();
      sockets = sockets || network.transport == kSocketTransport;
      const double share = largest.busbw_GBps / network.expected_busbw_GBps.value_or(NAN);
      if (std::isnan(share) || largest.column.bytes < thresholds::kLeastBytesToFillLinks) continue;
      // Latency excuses the rest as far as the sweep shows it, and a sound ring could have it.
      const double rest = 1 - share / thresholds::kLeastShareOfLinks;
      const double most_latency =
          run.launch->job().ranks * thresholds::kLatencyPerRankSeconds / std::exp(largest.cost);
      const double latency = share_of_latency(run);
      if (rest > 0 && rest <= most_latency && std::isnan(latency)) continue;
      run.judged = run.wholly_judged = true;
      if (rest > std::fmin(latency, most_latency)) losses.push_back(-std::log(share));
    }
    if (sockets) remark(RemarkKind::sockets);
    if (!sockets && !losses.empty()) remark(RemarkKind::below_expected, median(losses));
  }

  /// Names the launches that are slower than their repeats. Returns the grossly slower ones.
  std::vector<Run*> hold_against_repeats(const std::vector<Run*>& repeats) {
    std::vector<Run*> stalls;
    if (repeats.size() < 2 || !repeats[0]->recent) return stalls;
    const Levels levels = levels_of({repeats.begin(), repeats.end()},
                                    {thresholds::kSlowWhereNoisier, tolerance_.largest_bytes});
    for (Run* run : repeats) {
      const Loss& loss = run->loss_to_repeats = loss_of(*run, levels);
      if (!(loss.excess > 1)) continue;
      health_.flaky.emplace_back(flaky_one(*run, *loss.sample, loss.amount)).sweep =
          experiment_.label;
      leave_unjudged(*run, Reason::slower_than_repeats);
      // What a baseline had too is noise.
      if (loss.amount > thresholds::kGrossLoss &&
          loss.sample->column.bytes >= tolerance_.largest_bytes &&
          (given_.baseline == nullptr || run->state == State::slow))
        stalls.push_back(run);
    }
    return stalls;
  }

  /// A set counts with its median launch; but every launch must reach the floor, and few may stall.
  void add_set(std::span<Run> repeats) {
    std::vector<Run*> timed, failed;
    for (Run& run : repeats) {
      (run.has_speed() ? timed : failed).push_back(&run);
      if (run.recent && run.slow_cycles)
        health_.flaky.emplace_back(*run.slow_cycles).sweep = experiment_.label;
      if (run.recent && run.congestion > 0)
        remark(RemarkKind::congested, run.congestion, run.hosts);
      if (run.state == State::ok && !run.wholly_judged)
        leave_unjudged(run, run.judged ? Reason::sizes_without_peer : Reason::no_peer);
    }
    const std::vector<Run*> stalls = hold_against_repeats(timed);
    std::ranges::sort(timed, {},
                      [](const Run* run) { return std::pair(run->state, run->largest().cost); });
    const auto under_floor = std::ranges::find(timed, Reason::under_floor, &Run::reason);
    Run* chosen = failed.size() >= timed.size() ? failed[0]
                  : under_floor != timed.end()  ? *under_floor
                                                : timed[(timed.size() - 1) / 2];
    if (chosen->state == State::ok &&
        stalls.size() > std::max(1.0, thresholds::kMostStalls * timed.size())) {
      chosen = stalls[0];
      chosen->loss = chosen->loss_to_repeats;
      chosen->mark(State::slow, Reason::unsteady);
    }
    chosen->judged = chosen->judged || chosen->state != State::ok;
    chosen->launches = static_cast<int>(repeats.size());
    chosen->failures = static_cast<int>(failed.size());
    experiment_.sets.push_back(chosen);
  }

  const References& given_;
  Experiment& experiment_;
  Health& health_;
  std::vector<std::span<Run>> nights_;  // from the earliest
  Tolerance tolerance_;
  JudgedSweep sweep_{{experiment_.launch->network.value_or(Network())}, experiment_.label};
};

}  // namespace

void hold_against(const References& references, Experiment& experiment, Health& health) {
  RunJudge(references, experiment, health).judge();
}

}  // namespace overlap::results
