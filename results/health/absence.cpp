#include "results/health/absence.h"

#include <algorithm>
#include <set>

namespace overlap::results {
namespace {

/// Who was measured, and with whom.
struct Roll {
  std::set<std::string> hosts;
  std::set<Hosts> sets;
  std::set<std::string> in_bad_sets;
  std::size_t places = 0;  ///< of hosts in sets
  Text date;

  void add(const Trial& trial) {
    hosts.insert(trial.hosts.begin(), trial.hosts.end());
    if (!trial.hosts.empty() && sets.insert(trial.hosts).second) places += trial.hosts.size();
    if (trial.state != State::ok) in_bad_sets.insert(trial.hosts.begin(), trial.hosts.end());
    if (date.empty()) date = date_of(trial);
  }

  bool mostly_repeats(const Roll& before) const {
    return 2 * std::ranges::count_if(sets,
                                     [&](const Hosts& set) { return before.sets.contains(set); }) >=
           std::ssize(sets);
  }
};

std::map<int, Roll> recent_nights(const SweepTrials& sweep) {
  std::map<int, Roll> nights;
  for (const Trial& trial : sweep.trials) {
    if (trial.recent) nights[trial.night].add(trial);
  }
  return nights;
}

/// Whether `after` is `before` again, with some left out and none in their place.
bool is_the_same_job(const Roll& before, const Roll& after) {
  if (after.hosts.empty() || !std::ranges::includes(before.hosts, after.hosts)) return false;
  const double share = 1.0 * after.hosts.size() / before.hosts.size();
  const bool fewer_sets = after.sets.size() < before.sets.size();
  // With new partners, a scheduler's draw from a pool would hardly give nearly all of them again.
  return after.mostly_repeats(before) || share >= 0.9 ||
         (share >= 0.75 && fewer_sets && 2 * after.sets.size() >= before.sets.size());
}

void add_absent(const Roll& before, const Roll& after, const Roll& later, const std::string& sweep,
                Health& health) {
  const Finding missing{.verdict = State::missing, .sweep = sweep, .since = after.date};
  for (const std::string& host : before.hosts) {
    if (later.hosts.contains(host)) continue;
    std::erase_if(health.hosts, [&](const HostHealth& entry) {
      return entry.host == host && entry.sweep == sweep;
    });
    health.hosts.push_back({{missing}, host, 0});
  }
  if (!std::ranges::includes(before.sets, after.sets)) return;
  for (const Hosts& set : before.sets) {
    // One missing host explains all of its pairs.
    if (set.size() != 2 || later.sets.contains(set) ||
        later.hosts.contains(set[0]) != later.hosts.contains(set[1]))
      continue;
    std::erase_if(health.links, [&](const LinkHealth& entry) {
      return entry.hosts == set && entry.sweep == sweep;
    });
    health.links.push_back({{missing}, set});
  }
}

}  // namespace

void add_missing(const SweepTrials& baseline, const std::vector<const SweepTrials*>& candidate,
                 Health& health) {
  // The baseline is what it was lately: its last full night, and any since.
  const std::map<int, Roll> nights = recent_nights(baseline);
  std::size_t fullest = 0;
  int first = nights.begin()->first;
  for (const auto& [night, roll] : nights) fullest = std::max(fullest, roll.sets.size());
  for (const auto& [night, roll] : nights) {
    if (fullest > 1 && 2 * roll.sets.size() > fullest) first = night;
  }
  if (fullest == 1) first = 0;
  Roll before, after;
  for (const Trial& trial : baseline.trials) {
    if (trial.night >= first) before.add(trial);
  }
  for (const SweepTrials* sweep : candidate) {
    for (const Trial& trial : sweep->trials) after.add(trial);
  }
  if (is_the_same_job(before, after))
    return add_absent(before, after, after, candidate[0]->label, health);
  Hosts absent;
  std::ranges::set_difference(before.hosts, after.hosts, std::back_inserter(absent));
  if (after.hosts.size() < before.hosts.size())
    health.remarks.push_back({Oddity::absent, candidate[0]->label, absent});
}

void add_dropped(const SweepTrials& sweep, Health& health) {
  const std::map<int, Roll> nights = recent_nights(sweep);
  Roll later;
  for (auto after = nights.rbegin(); std::next(after) != nights.rend(); ++after) {
    const Roll &before = std::next(after)->second, &roll = after->second;
    later.hosts.insert(roll.hosts.begin(), roll.hosts.end());
    later.sets.insert(roll.sets.begin(), roll.sets.end());
    // Neither a second look at a few hosts, nor the next part of a long round of all pairs.
    const bool second_look =
        2 * roll.sets.size() < before.sets.size() &&
        (!roll.mostly_repeats(before) || std::ranges::any_of(roll.hosts, [&](auto& host) {
          return before.in_bad_sets.contains(host);
        }));
    const bool nightly =
        !second_look && (roll.mostly_repeats(before) || roll.places == roll.hosts.size());
    if (nightly && is_the_same_job(before, roll))
      add_absent(before, roll, later, sweep.label, health);
  }
}

}  // namespace overlap::results
