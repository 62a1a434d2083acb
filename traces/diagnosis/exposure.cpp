#include "traces/diagnosis/exposure.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "support/encoding.h"
#include "support/input_files.h"
#include "support/text.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kReplayedGroups = 6;

/// The groups that play one part on different ranks, such as all of tensor parallelism's. Speeding
/// up only one of them would gain nothing.
struct Role {
  std::string label;
  bool named = false;  ///< otherwise the label is its collective's
  std::set<std::string> collectives;
  std::set<StepPhase> phases;
  double time = 0;
};

struct Roles {
  std::vector<Role> all;
  std::vector<std::vector<std::size_t>> of_kind;  ///< by rank

  std::size_t of(const JobRanks& job, std::size_t rank, const Node& kernel) const {
    return of_kind[rank][job[rank]->calls.calls[kernel.call].kind];
  }
};

/// Groups with no description are alike where size, collectives and order of first use are.
std::vector<std::string> role_keys(const std::vector<CallKind>& kinds) {
  std::map<std::string, std::set<std::string>> used_for;
  for (const CallKind& kind : kinds)
    used_for[kind.group].insert(kind.is_paired() ? "sendrecv" : kind.collective);
  std::map<std::string, std::string> key_of_group;
  std::map<std::string, int> seen;
  std::vector<std::string> keys;
  for (const CallKind& kind : kinds) {
    if (kind.group_label() != kind.group) {
      keys.push_back("as " + kind.group_label());
      continue;
    }
    const auto [entry, added] = key_of_group.try_emplace(kind.group);
    if (added) {
      const std::string form =
          fmt::format("{} {}", kind.group_size, fmt::join(used_for[kind.group], " "));
      entry->second = fmt::format("{} {}", form, seen[form]++);
    }
    keys.push_back(entry->second);
  }
  return keys;
}

Roles roles_in(const JobRanks& job) {
  Roles roles{.of_kind = std::vector<std::vector<std::size_t>>(job.size())};
  std::map<std::string, std::size_t> numbers;
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    const std::vector<CallKind>& kinds = job[rank]->calls.kinds;
    const std::vector<std::string> keys = role_keys(kinds);
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      const auto [entry, added] = numbers.try_emplace(keys[i], numbers.size());
      if (added)
        roles.all.push_back(
            {kinds[i].group_label(), kinds[i].group_label() != kinds[i].collective});
      roles.all[entry->second].collectives.insert(kinds[i].collective);
      roles.of_kind[rank].push_back(entry->second);
    }
    for (const Node& node : job[rank]->graph.nodes) {
      if (node.kind != SpanKind::communication) continue;
      Role& role = roles.all[roles.of(job, rank, node)];
      role.time += node.end - node.start;
      role.phases.insert(node.phase);
    }
  }
  return roles;
}

const char* advice_for(const Role& role, const std::vector<NamedTime>& phases) {
  const auto has = [&](const char* start) {
    return std::ranges::any_of(role.collectives,
                               [&](auto& name) { return name.starts_with(start); });
  };
  const bool in_forward =
      !phases.empty() && std::ranges::any_of(phases, [&](const NamedTime& phase) {
        return phase.name == "forward" && phase.time_ns >= 0.3 * phases[0].time_ns;
      });
  if (has("all_to_all"))
    return "Split it into chunks and run other work beside them, and keep its group within a node.";
  if (has("all_gather") || has("reduce_scatter")) {
    return "With FSDP, prefetch further ahead, shard within a node, or raise the batch. With "
           "tensor "
           "parallelism, pipeline it with its GEMMs.";
  }
  if (has("all_reduce") && in_forward)
    return "If this is tensor parallelism, keep it within a node, use less of it, or overlap it "
           "with its GEMMs.";
  if (has("all_reduce")) {
    return "Try other bucket sizes, reduce gradients in 16 bits, or accumulate more micro-batches "
           "for each reduction.";
  }
  return "Start it earlier, on a stream of its own, and wait for it only where its data is needed.";
}

Finding exposure_of(const JobView& job, const Roles& roles, std::size_t number) {
  const Role& role = roles.all[number];
  const auto gain_in = [&](std::optional<StepPhase> phase) {
    return job.gain_of({.transfer = [&](std::size_t rank, const Node& kernel) {
      return roles.of(job.ranks, rank, kernel) == number &&
                     phase.value_or(kernel.phase) == kernel.phase
                 ? 0.0
                 : 1.0;
    }});
  };
  Finding finding{Cause::exposed_communication, gain_in({})};
  std::vector<NamedTime> phases;
  for (const StepPhase phase : role.phases) {
    if (phase == StepPhase::other || finding.gain_ns < 0.005 * job.recorded_step) continue;
    const double gain = role.phases.size() == 1 ? +finding.gain_ns : gain_in(phase);
    if (gain >= 0.05 * finding.gain_ns)
      phases.push_back({kPhaseNames[static_cast<int>(phase)], gain});
  }
  std::ranges::stable_sort(phases, {}, [](const NamedTime& phase) { return -phase.time_ns; });
  std::vector<std::string> where;
  where.reserve(phases.size());
  for (const NamedTime& phase : phases) where.push_back(show(phase.time_ns) + " in " + phase.name);
  const std::string calls =
      shortened(some_of({role.collectives.begin(), role.collectives.end()}, 3), 120);
  finding.text = fmt::format(
      "Exposed {}{}: {}{}.", calls, role.named ? " in group " + shortened(role.label, 60) : "",
      job.of_each_step(finding.gain_ns), where.empty() ? "" : " (" + join(where, ", ") + ")");
  finding.advice = advice_for(role, phases);
  finding.group = role.label;
  finding.phases = std::move(phases);
  return finding;
}

}  // namespace

std::vector<Finding> exposed_communication(const JobView& job) {
  const Roles roles = roles_in(job.ranks);
  std::vector<std::size_t> busiest(roles.all.size());
  for (std::size_t i = 0; i < busiest.size(); ++i) busiest[i] = i;
  std::ranges::stable_sort(busiest, {}, [&](std::size_t i) { return -roles.all[i].time; });
  busiest.resize(std::min(busiest.size(), kReplayedGroups));
  std::vector<Finding> findings;
  double each_alone = 0;
  for (const std::size_t role : busiest)
    each_alone += findings.emplace_back(exposure_of(job, roles, role)).gain_ns;
  if (roles.all.size() > 1) {
    const double gain = job.gain_of({.transfer = [](std::size_t, const Node&) { return 0.0; }});
    if (gain > 1.5 * each_alone) {
      findings = {
          {Cause::exposed_communication, gain,
           fmt::format("Exposed communication of several groups at once: {}.",
                       job.of_each_step(gain)),
           "Speeding up one group alone gains little. Try a faster network, or a larger batch."}};
    }
  }
  if (const std::string missing = job.missing_ranks(); !missing.empty()) {
    for (Finding& finding : findings)
      finding.caveat = missing + ", so this may be waiting for others, and not the network.";
  }
  return findings;
}

}  // namespace overlap::traces
