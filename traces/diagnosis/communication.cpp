#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "support/encoding.h"
#include "support/input_files.h"
#include "support/text.h"
#include "traces/diagnosis/advice.h"
#include "traces/diagnosis/causes.h"
#include "traces/diagnosis/settings_advice.h"
#include "traces/diagnosis/wording.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kMostReplayedGroups = 6;
/// Where all transfers together gain this many times the sum of each, they hide each other.
constexpr double kLeastGainTogether = 1.5;
/// Where the backward pass could hide less than this share of a transfer, the link is a cause too.
constexpr double kLeastHiddenShare = 1.0 / 3;

/// The calls of one role that are exposed for one reason. In DDP's group, what is not a reduction
/// of gradients is the user's own call, and stands apart.
struct CallClass {
  std::size_t role = 0;
  FindingReason reason{};
  bool is_ddps = false;
  auto operator<=>(const CallClass&) const = default;
};

CallClass class_of(const JobModel& job, const WhatIfModel& model, std::size_t rank,
                   std::int32_t call) {
  const CallPattern& pattern = model.pattern(rank, call);
  return {job.roles.of(rank, call), pattern.reason, pattern.is_ddps};
}

/// A faster link shortens only the transfer. A call that is not made costs the host nothing either.
bool is_cost_of_call(const WhatIfModel& model, std::size_t rank, const Node& task) {
  if (task.call < 0) return false;
  const FindingReason reason = model.pattern(rank, task.call).reason;
  return task.category == TimeCategory::transfer || reason == FindingReason::small_messages ||
         reason == FindingReason::every_micro_batch;
}

bool can_be_hidden(FindingReason reason) {
  return reason == FindingReason::one_bucket || reason == FindingReason::after_backward;
}

/// A gain, shared out as the time on the critical path is.
std::vector<NamedTime> by_phase(const JobModel& job, const std::vector<Stretch>& places,
                                double gain) {
  std::map<StepPhase, double> times;
  for (const Stretch& stretch : places) times[job.node_of(stretch).phase] += stretch.length();
  std::vector<NamedTime> phases;
  for (const auto& [phase, time] : times) {
    if (const double share = time / total_length(places);
        phase != StepPhase::other && share >= 0.05)
      phases.push_back({kPhaseNames[static_cast<int>(phase)], std::round(share * gain)});
  }
  std::ranges::stable_sort(phases, {}, [](const NamedTime& phase) { return -phase.time_ns; });
  return phases;
}

/// What holds for at least a third of the stretches' time.
Evidence evidence_of_calls(const JobModel& job, const WhatIfModel& model,
                           const std::vector<Stretch>& places) {
  std::map<Fact, double> times;
  for (const Stretch& stretch : places) {
    const Node& node = job.node_of(stretch);
    const CallKind& kind = job.ranks[stretch.rank]->calls.kind_of(node.call);
    const CallPattern& pattern = model.pattern(stretch.rank, node.call);
    const bool gathers = kind.collective.starts_with("all_gather");
    const auto note = [&](Fact fact, bool holds) { times[fact] += holds ? stretch.length() : 0; };
    note(Fact::all_reduce, kind.collective == "all_reduce");
    note(Fact::all_gather, gathers);
    note(Fact::all_to_all, kind.collective == "all_to_all");
    note(Fact::between_layers, pattern.between_layers);
    note(Fact::gradients, pattern.reduces_gradients);
    note(Fact::ddps, pattern.is_ddps);
    note(Fact::fp32, kind.dtype == "Float");
  }
  Evidence evidence = evidence_in(job, job.locate(places));
  for (const auto& [fact, time] : times) {
    if (time >= total_length(places) / 3) evidence.insert(fact);
  }
  return evidence;
}

std::string why_exposed(FindingReason reason, std::size_t calls, bool is_ddps) {
  switch (reason) {
    case FindingReason::one_bucket:
      return ", as one bucket that waits for the whole backward pass";
    case FindingReason::small_messages:
      return ", in " + plural(static_cast<std::int64_t>(calls), "small message");
    case FindingReason::every_micro_batch:
      return ", which reduces gradients after every micro-batch";
    case FindingReason::after_backward:
      return ", which starts only after the backward pass";
    default:
      return is_ddps ? ", which reduces DDP's gradients" : "";
  }
}

/// What removing the cause would gain.
double gain_without(const JobModel& job, const WhatIfModel& model, const CallClass& calls,
                    FindingReason reason) {
  const TaskFilter is_of_class = [&](std::size_t rank, const Node& task) {
    return is_cost_of_call(model, rank, task) && class_of(job, model, rank, task.call) == calls;
  };
  if (reason == FindingReason::every_micro_batch)
    return job.gain_of(model.scenario_of({.no_sync = true}));
  return job.gain_of(can_be_hidden(reason) ? model.overlapping(is_of_class) : without(is_of_class));
}

/// Those with a tenth of the time or more, the longest first.
std::string collectives_at(const JobModel& job, const std::vector<Stretch>& places) {
  std::map<std::string, double> times;
  for (const Stretch& stretch : places) {
    const Calls& calls = job.ranks[stretch.rank]->calls;
    times[calls.kind_of(job.node_of(stretch).call).collective] += stretch.length();
  }
  std::vector<std::string> names;
  names.reserve(times.size());
  for (const auto& [name, time] : times) names.push_back(name);
  std::ranges::stable_sort(names, {}, [&](const std::string& name) { return -times[name]; });
  while (names.size() > 1 && times[names.back()] < total_length(places) / 10) names.pop_back();
  return shortened(some_of(names, 3), 120);
}

Finding exposure_of(const JobModel& job, const WhatIfModel& model, const CallClass& calls,
                    FindingReason reason, const std::vector<Stretch>& places) {
  const double gain = gain_without(job, model, calls, reason);
  const std::size_t count = std::ranges::count_if(
      places, [&](const Stretch& stretch) { return job.node_of(stretch).opens_call; });
  const GroupRoles::Role& role = job.roles.all[calls.role];
  Finding finding{.cause = Cause::exposed_communication,
                  .gain_ns = gain,
                  .where = job.locate(places).where,
                  .group = role.label,
                  .reason = reason,
                  .phases = by_phase(job, places, gain)};
  std::vector<std::string> phases;
  for (const NamedTime& phase : *finding.phases)
    phases.push_back(show(phase.time_ns) + " in " + phase.name);
  finding.text = fmt::format(
      "Exposed {}{}{}{} {}{}.", collectives_at(job, places),
      role.named ? " in group " + shortened(role.label, 60) : "",
      why_exposed(reason, count, calls.is_ddps),
      can_be_hidden(reason) ? fmt::format(". It takes {}, and overlapping it would gain",
                                          show(Unit::nanoseconds, total_length(places)))
                            : ":",
      job.of_each_step(gain), phases.size() < 2 ? "" : " (" + join(phases, ", ") + ")");
  if (can_be_hidden(reason) && job.graph(job.reference).features.streams_are_threads)
    finding.caveat = "On CPUs a transfer needs a core too. Without a spare one, the gain is less.";
  advise_on_settings(finding, evidence_of_calls(job, model, places), job, model, places);
  return finding;
}

LocatedFindings exposed_transfers(const JobModel& job, const WhatIfModel& model) {
  const TaskFilter communicates = [&](std::size_t rank, const Node& task) {
    return is_cost_of_call(model, rank, task);
  };
  const std::vector<Stretch> all = job.stretches(communicates);
  if (!job.is_notable(total_length(all))) return {};
  std::map<CallClass, std::vector<Stretch>> by_class;
  for (const Stretch& stretch : all) {
    const std::int32_t call = job.node_of(stretch).call;
    by_class[class_of(job, model, stretch.rank, call)].push_back(stretch);
  }
  std::vector<std::pair<CallClass, std::vector<Stretch>>> longest(by_class.begin(), by_class.end());
  std::ranges::stable_sort(longest, {}, [](auto& entry) { return -total_length(entry.second); });
  longest.resize(std::min(longest.size(), kMostReplayedGroups));
  LocatedFindings found;
  double each_alone = 0;
  for (const auto& [calls, places] : longest) {
    if (!job.is_notable(total_length(places))) break;
    found.push_back({exposure_of(job, model, calls, calls.reason, places), places});
    const double gain = found.back().finding.gain_ns, exposed = total_length(places);
    each_alone += can_be_hidden(calls.reason) ? exposed : gain;
    if (can_be_hidden(calls.reason) && gain < kLeastHiddenShare * exposed)
      found.push_back({exposure_of(job, model, calls, FindingReason::bandwidth, places), places});
  }
  if (job.roles.all.size() == 1 && by_class.size() == 1) return found;
  const double gain = job.gain_of(without(communicates));
  if (const double together = std::min(gain, total_length(all));
      together > kLeastGainTogether * each_alone &&
      together - each_alone > kLeastGainBeyondNoise * job.usual_step_ns()) {
    found.push_back({{.cause = Cause::exposed_communication,
                      .gain_ns = gain,
                      .text = fmt::format(
                          "Exposed {}, in calls that hide each other and must all get shorter: {}.",
                          collectives_at(job, all), job.of_each_step(gain)),
                      .where = job.locate(all).where,
                      .reason = FindingReason::bandwidth},
                     all});
  }
  return found;
}

LocatedFindings interference(const JobModel& job) {
  const std::vector<Stretch> places =
      job.stretches([](std::size_t, const Node& task) { return task.slowed > 0; });
  if (!job.is_notable(total_length(places))) return {};
  const double gain = job.gain_of({[](std::size_t, const Node& task) {
    return task.slowed > 0 ? 1 - task.slowed / task.length() : 1;
  }});
  Finding finding{
      .cause = Cause::interference,
      .gain_ns = gain,
      .text = fmt::format("Compute runs slower beside communication: {}.", job.of_each_step(gain)),
      .where = job.locate(places).where,
      .caveat = "Only kernels that also ran alone are counted, so it may be more."};
  advise(finding, evidence_in(job, job.locate(places)));
  return {{finding, places}};
}

}  // namespace

LocatedFindings find_exposed_communication(const JobModel& job, const WhatIfModel& model) {
  LocatedFindings found = exposed_transfers(job, model);
  if (!job.missing_ranks.empty()) {
    for (LocatedFinding& each : found)
      add_sentence(each.finding.caveat,
                   job.missing_ranks + ", so this may be waiting for others, and not the network.");
  }
  std::ranges::move(interference(job), std::back_inserter(found));
  return found;
}

}  // namespace overlap::traces
