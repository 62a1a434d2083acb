#pragma once

#include <span>

#include "results/document.h"

/// Which hosts and links are slow, fail or are missing. docs/cluster-health.md has the method.
namespace overlap::results {

OVERLAP_ENUM(State, ok, slow, failed, missing)

/// Of a host or a link, in one sweep.
struct Finding {
  State verdict{};
  Change
      change;  ///< of its speed, against its peers; or against the baseline, if only that is slow
  Change baseline_change;
  Rate busbw_GBps;
  Text sweep;  ///< the `label` of one of the `sweeps`
  Text since;  ///< the first of the nights on which it has been so
  /// The measurements cannot tell which of these hosts, or the link between them, is at fault.
  std::optional<std::vector<std::string>> suspects;
  std::optional<bool> is_new;  ///< in a comparison: the baseline did not have this fault
  OVERLAP_KEYS(verdict, change, baseline_change, busbw_GBps, sweep, since, suspects, is_new)
};

struct HostHealth : Parts<Finding> {
  std::string host;
  Count measurements, failures;  ///< launches, and how many of them failed
  OVERLAP_KEYS(host, measurements, failures)
};

struct LinkHealth : Parts<Finding> {
  std::vector<std::string> hosts;
  /// The host whose fault accounts for this pair's result. The link is then not blamed.
  std::optional<std::string> explained_by;
  OVERLAP_KEYS(hosts, explained_by)
};

/// The same measurement, on however many sets of hosts.
struct JudgedSweep {
  std::string label;
  Count sets;
  Rate busbw_GBps;    ///< the usual set's
  Change slow_below;  ///< the change beyond which a set is slow
  OVERLAP_KEYS(label, sets, busbw_GBps, slow_below)
};

/// A launch much slower than its repeats, or some cycles of a launch than the others.
struct Flaky {
  std::string file, sweep;
  std::optional<Count> cycles, slow_cycles;
  std::optional<std::vector<std::string>> hosts;  ///< with --pairs, the pair that had them
  Change change;                                  ///< of the worst, against the usual
  Rate worst_busbw_GBps, usual_busbw_GBps;
  bool in_baseline = false;
  OVERLAP_KEYS(file, sweep, cycles, slow_cycles, hosts, change, worst_busbw_GBps, usual_busbw_GBps,
               in_baseline)
};

OVERLAP_ENUM(Oddity, slow_set, failed_set, all_slower, faster_set, recovered, congested, absent)

/// What was seen, and is no verdict on a host or a link.
struct Remark {
  Oddity kind{};
  std::string sweep;
  std::vector<std::string> hosts;
  Change change;
  Text since;
  OVERLAP_KEYS(kind, sweep, hosts, change, since)

  bool is_fault() const { return kind <= Oddity::all_slower; }
};

struct Health {
  std::vector<HostHealth> hosts;  ///< the worst first
  std::vector<LinkHealth> links;  ///< likewise
  std::vector<JudgedSweep> sweeps;
  std::vector<Flaky> flaky;
  std::vector<Remark> remarks;
  std::vector<std::string> unjudged;  ///< hosts that had nothing to be held against
  Count failed_launches = 0;          ///< of the latest night
  Rate least_busbw_GBps;
  Count judged_sets = 0;
  bool all_ok = false;  ///< which needs evidence for every host
  Count new_faults;     ///< in a comparison
  OVERLAP_KEYS(hosts, links, sweeps, flaky, remarks, unjudged, failed_launches, least_busbw_GBps,
               judged_sets, all_ok, new_faults)

  bool any_fault() const;
};

struct WithHealth {
  Health health;
  OVERLAP_KEYS(health)
};

struct Limits {
  double threshold = 0;  ///< a loss that is smaller is never slow; nor is one under a tenth
  Rate least_busbw_GBps;
};

Health health_of(std::span<const Launch> launches, Limits limits = {});

/// The candidate's. Hosts without peers are slow only where the cases have `regressed`.
Health health_against(std::span<const Launch> baseline, std::span<const Launch> candidate,
                      const Limits& limits, bool regressed);

}  // namespace overlap::results
