#include <algorithm>
#include <map>
#include <set>

#include "reports/health/exports.h"
#include "reports/health/health.h"
#include "support/encoding.h"
#include "support/input_files.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::Health;
using results::Reason;
using results::RemarkKind;
using results::State;

constexpr std::size_t kMostNamed = 8;

std::string name_of_entry(const results::HostHealth& entry) { return shortened(entry.host, 60); }
std::string name_of_entry(const results::GroupHealth& entry) {
  return shortened(entry.label(), 120);
}
std::string name_of_entry(const results::LinkHealth& entry) {
  return shortened(join(entry.hosts, " to "), 120);
}

template <class Entry>
std::size_t count_names(const std::vector<Entry>& entries) {
  std::set<std::string> names;
  for (const Entry& entry : entries) names.insert(name_of_entry(entry));
  return names.size();
}

/// Hosts or links with one verdict, each once, as its worst sweep has it.
struct Named {
  std::vector<std::string> texts;
  std::size_t of = 0;

  template <class Entry, class Figure>
  Named(const std::vector<Entry>& entries, State state, bool known_before, Figure figure) {
    std::set<std::string> named;
    for (const Entry& entry : entries) {
      const std::string name = name_of_entry(entry);
      if (entry.verdict != state || (entry.is_new == false) != known_before ||
          !named.insert(name).second)
        continue;
      const std::string text = state == State::slow ? figure(entry) : "";
      texts.push_back(text.empty() ? name : fmt::format("{} ({})", name, text));
    }
    of = count_names(entries);
  }

  std::string sentence(const char* noun, const char* state) const {
    return fmt::format("{} of {} {} {}: {}.", texts.size(), plural(of, noun),
                       texts.size() == 1 ? "is" : "are", state, some_of(texts, kMostNamed));
  }
};

/// "-62% at 64 MiB, in place; NCCL_IB_DISABLE=1"
std::string loss_text(const results::HealthEntry& entry) {
  std::string text = entry.change.known() ? show(entry.change) : "";
  if (entry.bytes) text += " at " + show(*entry.bytes);
  if (entry.in_place) text += *entry.in_place ? " in place" : " out of place";
  std::vector<std::string> parts{text, shortened(entry.differs.value_or(""), 120)};
  if (entry.reason == Reason::fewer_gpus) parts.emplace_back("fewer GPUs than its peers");
  if (entry.reason == Reason::unsteady) parts.emplace_back("in some launches");
  if (entry.reason == Reason::slower_than_before) parts[0] += " against earlier launches";
  std::erase(parts, "");
  return join(parts, ", ");
}

template <class Item, class Words>
void add_some(std::vector<Line>& lines, const char* label, const std::vector<Item>& items,
              Words words) {
  constexpr std::size_t most = 3;
  for (std::size_t i = 0; i < std::min(most, items.size()); ++i)
    lines.emplace_back(label, words(items[i]));
  if (items.size() > most) lines.back().text += fmt::format(" And {} more.", items.size() - most);
}

std::string group_sentence(const results::GroupHealth& group) {
  const std::string hosts = shortened(some_of(group.hosts, 4), 240);
  return fmt::format("{}{} do well among themselves, and {} to the other hosts{}.",
                     group.is_new == false ? "As in the baseline: " : "",
                     group.name.empty()
                         ? hosts
                         : fmt::format("The hosts of {} ({})", shortened(group.name, 60), hosts),
                     group.verdict == State::slow ? "are slow" : "fail to connect",
                     group.change.known() ? " (" + loss_text(group) + ")" : "");
}

void add_faults(std::vector<Line>& lines, const Health& health, bool known_before,
                const BandwidthUnit& unit) {
  const auto figure = [&](const results::HealthEntry& entry) {
    if (entry.reason == Reason::under_floor) return unit.format(entry.busbw_GBps) + " " + unit.name;
    return loss_text(entry);
  };
  const bool none_succeeded = std::ranges::none_of(health.hosts, [](auto& host) {
    return host.verdict == State::failed && host.failures < host.measurements;
  });
  const std::string lead = known_before ? "As in the baseline: " : "";
  for (const State state : {State::failed, State::slow, State::missing}) {
    const Named hosts(health.hosts, state, known_before, figure),
        links(health.links, state, known_before, figure);
    const char* word = state == State::failed ? "failing"
                       : state == State::slow ? "slow"
                                              : "missing";
    if (!hosts.texts.empty())
      lines.emplace_back(
          lead + (state == State::failed && none_succeeded
                      ? fmt::format("No launch succeeded on {}.", some_of(hosts.texts, kMostNamed))
                      : hosts.sentence("host", word)));
    if (!links.texts.empty()) lines.emplace_back(lead + links.sentence("link", word));
  }
}

void add_dates(std::vector<Line>& lines, const Health& health) {
  std::map<std::string, std::vector<std::string>> by_date;
  std::set<std::string> named;
  const auto add = [&](const auto& entries) {
    for (const auto& entry : entries) {
      if (entry.verdict != State::ok && !entry.since.empty() &&
          named.insert(name_of_entry(entry)).second)
        by_date[entry.since].push_back(name_of_entry(entry));
    }
  };
  add(health.hosts);
  add(health.groups);
  add(health.links);
  std::vector<std::string> parts;
  for (const auto& [date, names] : by_date)
    parts.push_back(fmt::format("{} ({})", date, some_of(names, 3)));
  if (!parts.empty()) lines.emplace_back("SEEN SINCE", some_of(parts, 4) + ".");
}

void add_advice(std::vector<Line>& lines, const Health& health) {
  std::set<std::string> suspects;
  std::map<std::string, int> slow_links;
  for (const results::HostHealth& host : health.hosts) {
    if (host.suspects) suspects.insert(name_of_entry(host));
  }
  int all_slow = 0;
  for (const results::LinkHealth& link : health.links) {
    if (link.verdict != State::slow || link.suspects) continue;
    ++all_slow;
    for (const std::string& host : link.hosts) ++slow_links[host];
  }
  const auto common =
      std::ranges::max_element(slow_links, {}, [](auto& entry) { return entry.second; });
  if (all_slow > 2 && common->second > 2 && 3 * common->second >= all_slow) {
    lines.emplace_back("IN COMMON",
                       fmt::format("{} is in {} of the slow links, yet at full speed with other "
                                   "partners. Look at its ports and their switches.",
                                   shortened(common->first, 60), common->second));
  }
  if (!health.groups.empty()) {
    lines.emplace_back("WHERE",
                       "Look at the switch that those hosts share, and its uplinks. Draining them "
                       "would not help." +
                           std::string(health.groups[0].name.empty()
                                           ? " If the fabric has tiers by design, give --topology."
                                           : ""));
  }
  for (const results::HostHealth& host : health.hosts) {
    if (host.verdict != State::ok && is_unsafe_for_slurm(host.host))
      lines.emplace_back(
          "NOTE",
          fmt::format("--bad-hosts leaves out '{}', which Slurm would not read as one host.",
                      name_of_entry(host)));
  }
  if (suspects.empty()) return;
  const std::string names = some_of({suspects.begin(), suspects.end()}, kMostNamed);
  if (std::ranges::count(health.hosts, State::ok, &results::HealthEntry::verdict) == 0 &&
      health.hosts.size() > 2) {
    lines.emplace_back("WHICH",
                       "No host does well, so look first at what they share: the settings, the "
                       "switches, or the limit asked for.");
    return;
  }
  lines.emplace_back("WHICH",
                     fmt::format("{} had no other partner that did well, so the data cannot tell a "
                                 "host from its partner, or from the link between them.",
                                 names));
  lines.emplace_back("TO TELL",
                     "Run `overlap bandwidth all_reduce --pairs` on these and two healthy hosts.");
}

std::string flaky_sentence(const results::Flaky& flaky, const BandwidthUnit& unit) {
  const std::string figures =
      flaky.worst_busbw_GBps.known()
          ? fmt::format("{} {} against the usual {}", unit.format(flaky.worst_busbw_GBps),
                        unit.name, unit.format(flaky.usual_busbw_GBps))
          : show(flaky.change) + " in speed";
  const std::string file = (flaky.file.empty() ? "this launch" : flaky.file) +
                           (flaky.in_baseline ? ", of the baseline," : "");
  if (!flaky.cycles)
    return fmt::format("{} is much slower than its repeats: {} ({}).", file, figures, flaky.sweep);
  const std::string pair = flaky.hosts ? " on " + shortened(join(*flaky.hosts, " to "), 120) : "";
  return fmt::format("{} has {} of {}{}: {} ({}).", file,
                     plural(std::llround(flaky.slow_cycles.value_or(0)), "slow cycle"),
                     show(*flaky.cycles), pair, figures, flaky.sweep);
}

std::string remark_sentence(const results::Remark& remark) {
  const std::string hosts = shortened(some_of(remark.hosts), 300);
  switch (remark.kind) {
    case RemarkKind::slow_set:
    case RemarkKind::failed_set:
      if (remark.hosts.empty())
        return fmt::format("A launch that names no hosts {} ({}).",
                           remark.kind == RemarkKind::slow_set ? "is slow" : "failed",
                           remark.sweep);
      return fmt::format("{} together {}, though each does well with others ({}).", hosts,
                         remark.kind == RemarkKind::slow_set ? "are slow" : "fail", remark.sweep);
    case RemarkKind::all_slower:
      return fmt::format(
          "Nearly all hosts are slower than before{}, which points to a cause that they share ({} "
          "for the usual set; {}).",
          remark.since.empty() ? "" : " " + remark.since, show(remark.change), remark.sweep);
    case RemarkKind::sockets:
      return fmt::format(
          "NCCL used TCP sockets between the hosts, and no RDMA ({}). Check NCCL_IB_DISABLE, the "
          "network "
          "plug-in and /dev/infiniband. If sockets are all that there is, give --min-busbw.",
          remark.sweep);
    case RemarkKind::below_expected:
      return fmt::format(
          "Launches reach only {} of the busbw that their links allow ({}). If no more is to be "
          "expected here, give --min-busbw.",
          format_share(1 + remark.change), remark.sweep);
    case RemarkKind::tier:
      return fmt::format(
          "Launches across switches differ by {} from those within one, which is taken as the "
          "fabric's design ({}).",
          show(remark.change), remark.sweep);
    case RemarkKind::not_in_topology:
      return fmt::format("The topology lacks {}.", hosts);
    case RemarkKind::faster_set:
      return fmt::format(
          "{} did far better than is usual here ({}; {}). Most of the others may be slow: give "
          "--min-busbw, or --topology if the fabric has tiers.",
          hosts, show(remark.change), remark.sweep);
    case RemarkKind::recovered:
      if (remark.hosts.size() > 1)
        return fmt::format(
            "{} did badly together on {}, and each has done well with others since. Only running "
            "them together again clears their link ({}).",
            hosts, remark.since.c_str(), remark.sweep);
      return fmt::format("{} did badly from {}, and has recovered ({}).", hosts,
                         remark.since.empty() ? "an earlier launch" : remark.since.c_str(),
                         remark.sweep);
    case RemarkKind::congested:
      return fmt::format(
          "{} were slower beside other pairs than alone ({}), which points to congestion.", hosts,
          show(remark.change));
    default:
      return fmt::format("The candidate has other and fewer hosts, and lacks {}.", hosts);
  }
}

constexpr const char* kOnlyBadPartners = "ran only with slow or failed hosts";
constexpr const char* kShortSweep = "did not reach the largest size that the other hosts ran";

/// Why unjudged hosts have no verdict, for those whose pairs show it.
std::map<std::string, std::string> causes_shown_by_links(const Health& health) {
  std::set<std::pair<std::string_view, std::string_view>> judged;
  for (const results::HostHealth& host : health.hosts) judged.emplace(host.host, host.sweep);
  std::map<std::string, std::string> causes;
  for (const results::LinkHealth& link : health.links) {
    for (const std::string& host : link.hosts) {
      if (link.verdict == State::missing || judged.contains({host, link.sweep})) continue;
      if (link.verdict == State::ok && !link.explained_by) {
        causes[host] = kShortSweep;
      } else {
        causes.try_emplace(host, kOnlyBadPartners);
      }
    }
  }
  return causes;
}

/// For the other unjudged hosts: every cause that the verdicts leave possible.
std::string possible_causes(const Health& health) {
  std::vector<std::string> causes;
  if (health.least_busbw_GBps.known()) {
    causes.emplace_back("had no usable busbw figure");
  } else if (health.judged_sets == 0 ||
             std::ranges::count(health.unjudged_launches, Reason::no_peer,
                                &results::UnjudgedLaunch::reason) > 0) {
    causes.emplace_back("ran a test that no other set of hosts ran with the same settings");
  }
  if (health.any_fault()) causes.emplace_back(kOnlyBadPartners);
  if (health.judged_sets > 0) causes.emplace_back(kShortSweep);
  return join(causes, ", or ");
}

void add_unjudged_hosts(std::vector<Line>& lines, const Health& health) {
  if (health.unjudged.empty()) return;
  const std::map<std::string, std::string> known = causes_shown_by_links(health);
  const std::string otherwise = possible_causes(health);
  std::map<std::string, std::vector<std::string>> by_cause;
  for (const std::string& host : health.unjudged)
    by_cause[known.contains(host) ? known.at(host) : otherwise].push_back(host);
  const bool has_least = health.least_busbw_GBps.known();
  for (const auto& [cause, hosts] : by_cause) {
    const bool one = hosts.size() == 1;
    const char* advice = cause == kOnlyBadPartners ? "Measure again with a healthy partner."
                         : cause == kShortSweep    ? "Run the same sizes on every host."
                         : has_least               ? "Measure again."
                                     : "Run the same test on more hosts, or give --min-busbw.";
    lines.emplace_back(
        "NOT JUDGED",
        fmt::format("{} could not be compared with {}, because {} {}. {}",
                    shortened(some_of(hosts), 300), has_least ? "--min-busbw" : "other hosts",
                    one ? "it" : "they", cause, advice));
  }
}

void add_unjudged(std::vector<Line>& lines, const Health& health) {
  const bool has_least = health.least_busbw_GBps.known();
  add_unjudged_hosts(lines, health);
  for (const Reason reason : {Reason::no_peer, Reason::sizes_without_peer}) {
    std::vector<std::string> files;
    for (const results::UnjudgedLaunch& launch : health.unjudged_launches) {
      if (launch.reason == reason)
        files.push_back(fmt::format("{} ({})", launch.file.empty() ? "This launch" : launch.file,
                                    launch.sweep));
    }
    if (files.empty() || !health.unjudged.empty()) continue;
    lines.emplace_back("NOT JUDGED",
                       fmt::format("{} had {}. Run the same on other hosts, or give --min-busbw.",
                                   some_of(files, 3),
                                   reason == Reason::no_peer ? "no other launch to be compared with"
                                                             : "sizes that no other launch ran"));
  }
  if (lines.empty())
    lines.emplace_back("NOT JUDGED", has_least ? "No launch has a busbw."
                                               : "No launch names its hosts. Give --min-busbw.");
}

void add_networks(std::vector<Line>& lines, const Health& health, const BandwidthUnit& unit) {
  std::set<std::string> networks;
  for (const results::JudgedSweep& sweep : health.sweeps) {
    if (!sweep.transport) continue;
    networks.insert(fmt::format(
        "NCCL used {}{}.", shortened(*sweep.transport, 60),
        sweep.expected_busbw_GBps ? fmt::format(", whose links allow a ring {} {} busbw",
                                                unit.format(*sweep.expected_busbw_GBps), unit.name)
                                  : ""));
  }
  add_some(lines, "NETWORK", std::vector(networks.begin(), networks.end()), std::identity());
}

std::string all_clear(const Health& health, const BandwidthUnit& unit) {
  std::vector<std::string> limits;
  double widest = 0;
  for (const results::JudgedSweep& sweep : health.sweeps)
    widest = std::fmin(widest, sweep.slow_below);
  if (std::ranges::any_of(health.sweeps,
                          [](auto& sweep) { return sweep.expected_busbw_GBps.has_value(); }) &&
      widest == 0)
    limits.emplace_back("far below the rate of its links");
  if (widest < 0)
    limits.push_back(fmt::format("more than {} below its peers", format_share(-widest)));
  if (health.least_busbw_GBps.known())
    limits.push_back(fmt::format("under {} {}", unit.format(health.least_busbw_GBps), unit.name));
  if (limits.empty() || !(health.judged_sets > 0)) return {};
  const std::size_t hosts = count_names(health.hosts), links = count_names(health.links);
  if (hosts < 2) return fmt::format("No launch is {}.", join(limits, ", or "));
  return fmt::format("{} of the {}{} is {}.", health.flaky.empty() ? "None" : "In the median, none",
                     plural(hosts, "host"), links > 0 ? " and " + plural(links, "link") : "",
                     join(limits, ", or "));
}

}  // namespace

std::vector<Line> health_lines(const Health& health, const Options& options) {
  std::vector<Line> lines;
  add_faults(lines, health, false, options.unit);
  add_some(lines, "", health.groups, group_sentence);
  std::vector<results::Remark> others;
  for (const results::Remark& remark : health.remarks) {
    if (remark.is_fault() && lines.size() < kMostNamed) {
      lines.emplace_back(remark_sentence(remark));
    } else {
      others.push_back(remark);
    }
  }
  add_faults(lines, health, true, options.unit);
  if (!health.any_fault()) {
    if (const std::string text = all_clear(health, options.unit); !text.empty())
      lines.emplace_back(text);
  } else if (health.least_busbw_GBps.known()) {
    lines.emplace_back(fmt::format("Whatever is under {} {} counts as slow.",
                                   options.unit.format(health.least_busbw_GBps),
                                   options.unit.name));
  }
  add_dates(lines, health);
  add_advice(lines, health);
  if (options.check || health.least_busbw_GBps.known() || health.hosts.size() > 2)
    add_unjudged(lines, health);
  add_networks(lines, health, options.unit);
  add_some(lines, "FLAKY", health.flaky,
           [&](auto& one) { return flaky_sentence(one, options.unit); });
  add_some(lines, "NOTE", others, remark_sentence);
  return lines;
}

}  // namespace overlap::reports
