#include "results/health/blame.h"

#include <algorithm>
#include <deque>
#include <set>

namespace overlap::results {
namespace {

using Trials = std::vector<const Trial*>;

/// The share of its sets that must be bad for a night to count against a host.
constexpr double kMostSets = 0.75;
/// A link this much slower than its slow host's others has a fault of its own. A logarithm.
constexpr double kBeyondHost = 0.25;

/// Nights in a row on which a host was bad with nearly every partner.
struct Episode {
  std::string host;
  State state{};
  Trials trials;
  bool ongoing = false;
};

template <class Part>
double middle(const Trials& trials, Part part) {
  std::vector<double> values;
  for (const Trial* trial : trials) {
    if (std::isfinite(trial->*part)) values.push_back(trial->*part);
  }
  return values.empty() ? NAN : median(values);
}

Trials of_last_night(Trials trials) {
  std::erase_if(
      trials, [night = trials.back()->night](const Trial* trial) { return trial->night != night; });
  return trials;
}

/// A failure says nothing of speed.
bool bears_on(const Trial& trial, State state) {
  return state == State::failed || (trial.judged && trial.state != State::failed);
}

void add_episodes(const std::string& host, const Trials& own, State state,
                  std::vector<Episode>& episodes) {
  std::map<int, Trials> nights;
  for (const Trial* trial : own) {
    if (bears_on(*trial, state)) nights[trial->night].push_back(trial);
  }
  Episode open{host, state};
  for (const auto& [night, trials] : nights) {
    if (std::ranges::count(trials, state, &Trial::state) >= kMostSets * trials.size()) {
      open.trials.insert(open.trials.end(), trials.begin(), trials.end());
    } else if (!open.trials.empty()) {
      episodes.push_back(std::exchange(open, {host, state}));
    }
  }
  open.ongoing = true;
  if (!open.trials.empty()) episodes.push_back(std::move(open));
}

class Explanation {
 public:
  Explanation(const SweepTrials& sweep, std::span<const Trial> earlier, Health& health)
      : sweep_(sweep), health_(health), trials_(earlier.begin(), earlier.end()) {
    for (Trial& trial : trials_) {
      trial.night += sweep.trials[0].night - 1;
      trial.recent = false;
    }
    trials_.insert(trials_.end(), sweep.trials.begin(), sweep.trials.end());
    current_ = current_trials(trials_);
    for (const Trial& trial : trials_) {
      by_set_[trial.hosts].push_back(&trial);
      ++sets_by_night_[trial.night];
      for (const std::string& host : trial.hosts) by_host_[host].push_back(&trial);
    }
  }

  void add() {
    blame_hosts(State::failed);
    blame_hosts(State::slow);
    for (const Trial* trial : current_) {
      if (trial->judged) judge_set(*trial);
    }
    for (const auto& [host, own] : by_host_) {
      Trials healthy;
      std::ranges::copy_if(own, std::back_inserter(healthy), [&](const Trial* trial) {
        return trial->recent && trial->judged && trial->state == State::ok;
      });
      if (!healthy.empty()) enter(host, State::ok, of_last_night(healthy));
    }
    for (auto& [host, entry] : hosts_) health_.hosts.push_back(std::move(entry));
  }

 private:
  Finding finding(State state, const Trials& evidence) const {
    return {state, std::expm1(middle(evidence, &Trial::change)),
            std::expm1(middle(evidence, &Trial::baseline_change)),
            middle(evidence, &Trial::busbw_GBps), sweep_.label};
  }

  /// Null where the host has its entry already.
  HostHealth* enter(const std::string& host, State state, const Trials& evidence) {
    int launches = 0, failures = 0;
    for (const Trial* trial : evidence) {
      launches += trial->launches;
      failures += trial->failures;
    }
    const auto [entry, added] =
        hosts_.try_emplace(host, HostHealth{{finding(state, evidence)}, host, launches, failures});
    return added ? &entry->second : nullptr;
  }

  /// The longest episodes first, each if it explains two sets that nothing explains yet.
  void blame_hosts(State state) {
    // Where every set is bad, no host explains another's.
    const auto good = [&](const Trial* trial) {
      return bears_on(*trial, state) && trial->state != state;
    };
    if (std::ranges::none_of(current_, good)) return;
    std::vector<Episode> found;
    for (const auto& [host, own] : by_host_) add_episodes(host, own, state, found);
    std::ranges::stable_sort(found, std::greater(),
                             [](const Episode& one) { return one.trials.size(); });
    for (Episode& candidate : found) {
      std::set<Hosts> open;
      for (const Trial* trial : candidate.trials) {
        if (trial->state == state && !explained_.contains(trial)) open.insert(trial->hosts);
      }
      if (open.size() < 2) continue;
      const Episode& episode = episodes_.emplace_back(std::move(candidate));
      for (const Trial* trial : episode.trials) explained_.emplace(trial, &episode);
      if (!episode.trials.back()->recent) continue;
      const Trials last = of_last_night(episode.trials);
      if (!episode.ongoing) {
        health_.remarks.push_back({Oddity::recovered,
                                   sweep_.label,
                                   {episode.host},
                                   finding(state, last).change,
                                   date_of(*episode.trials[0])});
      } else if (HostHealth* entry = enter(episode.host, state, last)) {
        entry->since = date_of(*episode.trials[0]);
      }
    }
  }

  Text since(const Trial& trial) const {
    const Trials& own = by_set_.at(trial.hosts);
    auto first = own.end() - 1;
    while (first != own.begin() && first[-1]->state == trial.state) --first;
    return date_of(**first);
  }

  /// Whether it has done well with other partners, that night or since.
  bool is_cleared(const std::string& host, const Trial& bad) const {
    return std::ranges::any_of(by_host_.at(host), [&](const Trial* trial) {
      return trial->night >= bad.night && bears_on(*trial, bad.state) && trial->state != bad.state;
    });
  }

  /// On a night with many sets, one of its hosts had no other, and that may since have been mended.
  bool may_be_over(const Trial& bad) const {
    const auto alone = [&](const std::string& host) {
      return std::ranges::count(by_host_.at(host), bad.night, &Trial::night) == 1;
    };
    return bad.night < 0 && sets_by_night_.at(bad.night) >= 4 &&
           std::ranges::any_of(bad.hosts, alone);
  }

  void judge_set(const Trial& trial) {
    LinkHealth link{{finding(trial.state, {&trial})}, trial.hosts};
    if (const auto known = explained_.find(&trial); known != explained_.end()) {
      const Episode& episode = *known->second;
      if (!episode.ongoing) return;  // it is of a fault that has gone
      const bool both = std::ranges::all_of(
          trial.hosts, [&](const std::string& host) { return hosts_.contains(host); });
      const bool worse =
          !both && trial.change < std::log1p(hosts_.at(episode.host).change) - kBeyondHost;
      link.verdict = worse ? State::slow : State::ok;
      if (!worse) link.explained_by = episode.host;
    } else if (trial.state != State::ok) {
      Hosts suspects = trial.hosts;
      std::erase_if(suspects, [&](const std::string& host) { return is_cleared(host, trial); });
      link.since = since(trial);
      if (suspects.empty() && may_be_over(trial))
        return health_.remarks.push_back(
            {Oddity::recovered, sweep_.label, trial.hosts, link.change, link.since});
      if (!suspects.empty() && trial.hosts.size() > 1) link.suspects = suspects;
      for (const std::string& host : suspects) {
        if (HostHealth* entry = enter(host, trial.state, {&trial}))
          static_cast<Finding&>(*entry) = link;
      }
      if (suspects.empty() && trial.hosts.size() != 2)
        health_.remarks.push_back(
            {trial.state == State::slow ? Oddity::slow_set : Oddity::failed_set, sweep_.label,
             trial.hosts, link.change, link.since});
    }
    if (trial.hosts.size() == 2) health_.links.push_back(std::move(link));
  }

  const SweepTrials& sweep_;
  Health& health_;
  std::vector<Trial> trials_;
  Trials current_;
  std::map<std::string, Trials> by_host_;
  std::map<Hosts, Trials> by_set_;
  std::map<int, int> sets_by_night_;
  std::deque<Episode> episodes_;
  std::map<const Trial*, const Episode*> explained_;
  std::map<std::string, HostHealth> hosts_;
};

}  // namespace

void add_verdicts_of(const SweepTrials& sweep, std::span<const Trial> earlier, Health& health) {
  Explanation(sweep, earlier, health).add();
}

}  // namespace overlap::results
