#include "results/health.h"

#include <algorithm>
#include <map>
#include <set>

#include "results/compare/case_rules.h"
#include "results/overlap_case.h"

namespace overlap::results {
namespace {

constexpr double kSlowHost = 0.9;
/// A host's earlier days count only until it has had this many sets of partners.
constexpr std::size_t kEnoughPlacements = 3;

using HostNames = std::set<std::string>;

HostNames hosts_of(const Launch& launch) {
  return {launch.job().hosts.begin(), launch.job().hosts.end()};
}

/// A host's speed, in any unit, and how many measurements it rests on.
struct HostSpeed {
  std::string host;
  double speed = 0;
  std::size_t count = 0;
};

/// One case on one set of hosts, on the latest day that it ran there.
struct Placement {
  std::int64_t day = 0;
  std::vector<double> times;
};
using Placements = std::map<HostNames, Placement>;

/// By the number of hosts: a launch within one host says nothing of one across two.
std::map<std::size_t, Placements> placements_of(const CaseHistory& history) {
  std::map<std::size_t, Placements> by_size;
  for (const auto& [time, entry] : history.timed_entries()) {
    const HostNames hosts = hosts_of(*entry.launch);
    if (hosts.empty()) continue;
    const std::int64_t day = entry.launch->start.value_or(0) / kDaySeconds;
    Placement& placement = by_size[hosts.size()][hosts];
    if (placement.times.empty() || day > placement.day) placement = {day};
    if (day == placement.day) placement.times.push_back(time);
  }
  return by_size;
}

/// A launch is as slow as its slowest host, so a host is judged with its best recent partners: a
/// healthy one needs just one healthy set.
HostSpeed with_best_partners(const std::string& host, std::vector<const Placement*> placements) {
  std::stable_sort(placements.begin(), placements.end(),
                   [](auto* a, auto* b) { return a->day > b->day; });
  HostSpeed best{host};
  for (std::size_t i = 0; i < placements.size(); ++i) {
    if (i >= kEnoughPlacements && placements[i]->day != placements[i - 1]->day) break;
    best.speed = std::max(best.speed, 1 / median(placements[i]->times));
    best.count += placements[i]->times.size();
  }
  return best;
}

/// Each host's speed, over the median host's.
std::vector<HostSpeed> relative_speeds(const Placements& placements) {
  std::map<std::string, std::vector<const Placement*>> by_host;
  for (const auto& [hosts, placement] : placements) {
    for (const std::string& host : hosts) by_host[host].push_back(&placement);
  }
  std::vector<HostSpeed> hosts;
  std::vector<double> speeds;
  for (const auto& [host, own] : by_host)
    speeds.push_back(hosts.emplace_back(with_best_partners(host, own)).speed);
  const double typical = median(speeds);
  for (HostSpeed& host : hosts) host.speed /= typical;
  return hosts;
}

/// From cases that were launched on different hosts.
std::map<std::string, HostSpeed> speeds_across(std::span<const Launch> launches) {
  std::vector<const Launch*> all;
  for (const Launch& launch : launches) all.push_back(&launch);
  const std::vector<CaseHistory> histories = case_histories(all);
  std::map<std::string, HostSpeed> worst;
  for (const CaseHistory* history : headline_cases(histories)) {
    for (const auto& [size, placements] : placements_of(*history)) {
      if (placements.size() < 2) continue;
      for (const HostSpeed& host : relative_speeds(placements)) {
        HostSpeed& known = worst.try_emplace(host.host, host).first->second;
        if (host.speed < known.speed) known = host;
      }
    }
  }
  return worst;
}

/// A collective makes every rank wait, so only compute alone tells the hosts of one launch apart.
std::map<std::string, HostSpeed> speeds_within(const Launch& launch) {
  std::map<std::string, HostSpeed> hosts;
  if (launch.cases->empty()) return hosts;
  for (const RankTimes& rank : read<ByRank>(launch.cases->front()).ranks) {
    if (!(rank.compute_s > 0)) continue;
    HostSpeed& own = hosts.try_emplace(rank.host, HostSpeed{rank.host, INFINITY}).first->second;
    own = {rank.host, std::min(own.speed, 1 / rank.compute_s), own.count + 1};
  }
  return hosts;
}

}  // namespace

Health health_of(std::span<const Launch> launches) {
  Health health;
  HostNames failed, succeeded;
  for (const Launch& launch : launches) {
    const auto wrong = [](const Json& result) { return read<Soundness>(result).wrong > 0; };
    (launch.complete && std::none_of(launch.cases->begin(), launch.cases->end(), wrong) ? succeeded
                                                                                        : failed)
        .merge(hosts_of(launch));
  }
  std::erase_if(failed, [&](const std::string& host) {
    return succeeded.empty() || succeeded.contains(host);
  });
  for (const std::string& host : failed) health.hosts.push_back({host, State::failed});
  std::vector<HostSpeed> hosts;
  for (const auto& [name, host] :
       launches.size() == 1 ? speeds_within(launches[0]) : speeds_across(launches)) {
    if (!failed.contains(name)) hosts.push_back(host);
  }
  if (hosts.size() < 3) return health;  // of two, neither is the odd one
  std::ranges::stable_sort(hosts, {}, &HostSpeed::speed);
  for (const HostSpeed& host : hosts) {
    const double share = host.speed / hosts[hosts.size() / 2].speed;
    health.hosts.push_back(
        {host.host, share < kSlowHost ? State::slow : State::ok, share - 1, host.count});
  }
  return health;
}

}  // namespace overlap::results
