#include "results/gate/comparison.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "results/bandwidth_case.h"
#include "results/gate/columns.h"
#include "results/overlap_case.h"
#include "results/setups.h"
#include "results/warnings.h"
#include "support/error.h"
#include "support/input_files.h"
#include "support/text.h"

namespace overlap::results {
namespace {

constexpr const char* kIncomplete = "complete";
constexpr const char* kWrongData = "wrong";

void refuse_incomparable(const std::vector<Launch>& baseline,
                         const std::vector<Launch>& candidate) {
  const Launch* first = nullptr;
  for (const auto* side : {&baseline, &candidate}) {
    for (const Launch& launch : *side) {
      if (launch.job().timings_meaningful == false) {
        throw bad_input("cannot compare {}: its ranks shared a GPU, so its times mean nothing.",
                        printable(launch.file()));
      }
      if (first == nullptr && launch.method.known()) first = &launch;
      if (!launch.method.known() || launch.method == first->method) continue;
      throw bad_input(
          "cannot compare {} with {}: they were measured by method {} and method {}. Measure both "
          "with one version of overlap.",
          printable(first->file()), printable(launch.file()), show(first->method),
          show(launch.method));
    }
  }
}

/// Names the keys in which the sides have no value in common. A launch that failed early only has
/// its cases missing, unless it was another job altogether.
void refuse_other_jobs(const std::vector<Experiment>& before, const std::vector<Experiment>& after,
                       bool any_failed) {
  Differences keys;
  for (const auto* side : {&before, &after}) {
    for (const Experiment& experiment : *side) {
      for (const auto& [column, cells] : columns_of(experiment)) {
        const Json identity = cells.identity();
        for (const auto& [key, value] : identity.items())
          keys.add(side == &after, key,
                   value.is_string() ? value.get<std::string>()
                   : value.is_null() ? "not given"
                                     : compact_json(value));
      }
    }
  }
  std::vector<std::string> causes;
  for (const auto& [key, old_values, new_values] : keys.list()) {
    if (key == kSetupKey || (any_failed && key == key_of(&BandwidthCase::bytes)) ||
        old_values.empty() || new_values.empty() ||
        std::ranges::find_first_of(old_values, new_values) != old_values.end())
      continue;
    causes.push_back(fmt::format("{} is {} in the baseline and {} in the candidate", key,
                                 some_of(old_values, 3), some_of(new_values, 3)));
  }
  if (any_failed && causes.empty()) return;
  const bool ranks = std::ranges::any_of(
      causes, [](const std::string& cause) { return cause.starts_with("ranks "); });
  throw bad_input("cannot compare: the two sides have {}no case in common{}.",
                  ranks ? "different rank counts, and so " : "",
                  causes.empty() ? "" : ": " + printable(join(causes, "; ")));
}

/// That changes the number of ranks, and is a fault and not another job.
bool has_lost_gpus(const std::vector<Launch>& baseline, const std::vector<Launch>& candidate) {
  const auto is_short = [](const HostHealth& host) {
    return host.reason == Reason::fewer_gpus && host.is_new == true;
  };
  return std::ranges::any_of(health_against(baseline, candidate, {}, true).hosts, is_short);
}

/// The cases of a comparison, as they are gathered.
struct Pairing {
  std::vector<ComparedCase> cases;
  std::vector<Json> identities, only_new;
  std::vector<TimeSamples> times;
  std::vector<std::tuple<std::size_t, const Setup*, const Setup*>>
      timed;  // each one's case and sides
  bool any_in_common = false;

  ComparedCase& add(const Json& identity, const std::string& metric) {
    identities.push_back(identity);
    return cases.emplace_back(ComparedCase{.metric = metric});
  }

  void add_experiments(const Experiment& before, const Experiment& after) {
    std::map<Column, Cells> left = columns_of(after);
    for (const auto& [column, old_cells] : columns_of(before)) {
      if (old_cells.timed.empty()) continue;
      const auto node = left.extract(column);
      add_pair(old_cells, node.empty() ? Cells() : node.mapped());
      any_in_common = any_in_common || !node.empty();
    }
    for (const auto& [column, cells] : left) {
      if (cells.wrong > 0) add(cells.identity(), kWrongData).reason = cells.failure;
      if (cells.wrong == 0 && !cells.timed.empty()) only_new.push_back(cells.identity());
    }
  }

  void add_pair(const Cells& before, const Cells& after) {
    const bool missing = after.launch == nullptr;
    const Json old_identity = before.identity();
    ComparedCase& result = add(missing ? old_identity : after.identity(), "");
    const Text collective = read<BandwidthCase>(old_identity).collective;
    if (collective != read<BandwidthCase>(identities.back()).collective)
      result.baseline_collective = collective;
    const TimeSamples samples = line_up(before, after, result);
    result.reason = missing ? "it is missing" : after.failure;
    if (result.reason.empty() && samples.candidate.empty())
      result.reason = "it has no " + result.metric;
    if (!result.reason.empty()) return;
    times.push_back(samples);
    timed.emplace_back(cases.size() - 1, before.launch->setup.get(), after.launch->setup.get());
  }

  /// Judges the cases. The likely causes are the settings that differ in those that changed.
  Comparison conclude(double threshold) {
    Comparison whole{timed.size() < cases.size() ? Verdict::regression : Verdict::same, threshold};
    const std::vector<Judgement> judgements = judge(times, threshold);
    Differences causes;
    for (std::size_t i = 0; i < judgements.size(); ++i) {
      const auto& [position, before, after] = timed[i];
      const Judgement& judged = judgements[i];
      ComparedCase& result = cases[position];
      result.change = judged.change;
      result.change_interval = judged.interval;
      result.verdict = judged.verdict;
      result.more_launches = judged.more_launches;
      whole.verdict = std::min(whole.verdict, judged.verdict);
      whole.threshold_only = whole.threshold_only || !judged.interval;
      if (judged.verdict == Verdict::same) continue;
      for (const std::string& name : differing_facts(*before, *after)) {
        if (before->contains(name)) causes.add(false, name, before->at(name));
        if (after->contains(name)) causes.add(true, name, after->at(name));
      }
    }
    whole.likely_causes = causes.list();
    return whole;
  }
};

/// Also says which of the baseline's sweeps were left out.
Pairing pair_cases(const std::vector<Launch>& baseline, const std::vector<Launch>& candidate,
                   Json& document) {
  std::vector<Experiment> before = tabulate(baseline);
  std::erase_if(before, [](const Experiment& one) {
    return std::ranges::all_of(one.runs, [](const Run& run) { return run.samples.empty(); });
  });
  if (before.empty()) {
    throw bad_input(
        "cannot compare: the baseline ({}, from {}) has no case with a time and correct data.",
        printable(baseline[0].file()), printable(baseline[0].command));
  }
  const std::vector<Experiment> after = tabulate(candidate);
  const Experiment none{};
  Pairing pairing;
  std::map<std::size_t, Json> unused;
  for (std::size_t i = 0; i < before.size(); ++i) unused[i] = before[i].identity;
  for (const Match& match :
       match_sides({before.begin(), before.end()}, {after.begin(), after.end()})) {
    pairing.add_experiments(match.baseline ? before[*match.baseline] : none,
                            match.candidate ? after[*match.candidate] : none);
    if (match.baseline) unused.erase(*match.baseline);
  }
  if (!pairing.any_in_common && !has_lost_gpus(baseline, candidate))
    refuse_other_jobs(before, after, !std::ranges::all_of(candidate, &Launch::complete));
  for (const Launch& launch : candidate) {
    if (launch.complete) continue;
    const Json identity{
        {key_of(&Header::command), launch.command},
        {key_of(&Sweep::collective), encode(launch.sweep.value_or(Sweep()).collective)}};
    pairing.add(identity, kIncomplete).reason = fmt::format(
        "{} did not complete{}", launch.file(), launch.error.empty() ? "" : ": " + launch.error);
  }
  if (!pairing.only_new.empty()) {
    add_warning(document, fmt::format("not judged, for want of a baseline: {}, such as {}",
                                      plural(pairing.only_new.size(), "case"),
                                      printable(describe_cases(pairing.only_new)[0])));
  }
  if (!unused.empty()) {
    add_warning(document,
                fmt::format("left out of the baseline, for its other settings: {}, such as {}",
                            plural(unused.size(), "sweep"),
                            printable(describe_cases({unused.begin()->second})[0])));
  }
  return pairing;
}

}  // namespace

ComparedCase::Measure ComparedCase::measure() const {
  if (metric == kIncomplete) return Measure::launch;
  if (metric == kWrongData) return Measure::data;
  if (metric == key_of(&BandwidthCase::busbw_GBps)) return Measure::busbw;
  if (metric == key_of(&RunCase::both_s)) return Measure::time_together;
  return metric.ends_with("_s") ? Measure::time : Measure::unknown;
}

std::string unknown_noise(const Comparison& whole, const std::vector<ComparedCase>& cases) {
  if (whole.threshold_only) {
    return fmt::format(
        "With one launch a side the noise is unknown, so this goes by the {:g}% threshold alone. "
        "Five a side make a gate.",
        whole.threshold * 100);
  }
  const auto rests_on_one = [&](const ComparedCase& c) {
    return c.verdict == whole.verdict && c.baseline_launches == 1 && c.change.known();
  };
  if (whole.verdict > Verdict::improvement || std::ranges::none_of(cases, rests_on_one)) return {};
  return "The baseline is one launch, which may itself have been odd. Five a side make a gate.";
}

void add_notices_of_side(Json& comparison, const std::string& name, const Loaded& side,
                         const std::vector<Launch>& launches) {
  for (const std::string& notice : side.notices)
    comparison[key_of(&Header::notices)].push_back(notice);
  std::vector<Warning> warnings = warnings_about(launches);
  for (const std::string& text : side.warnings) warnings.push_back({"WARNING", text});
  for (Warning& warning : warnings) {
    // The candidate's failures do not weaken the answer: they are the answer.
    if (name == "candidate" && (warning.label == "WRONG" || warning.label == "INCOMPLETE"))
      continue;
    if (warning.label != "WARNING")
      warning.text.replace(0, 1, lowercase(warning.text.substr(0, 1)));
    add_warning(comparison, printable(fmt::format("for the {}, {}", name, warning.text)));
  }
}

Json compare(const Loaded& baseline, const Loaded& candidate, const Expectations& expected) {
  const std::vector<Launch> before = read_launches(baseline.launches),
                            after = read_launches(candidate.launches, before);
  refuse_incomparable(before, after);
  Json document = new_document("compare");
  document[key_of(&Header::complete)] = true;
  document[key_of(&Header::environment)] =
      field(candidate.launches.back(), key_of(&Header::environment));
  add_notices_of_side(document, "baseline", baseline, before);
  add_notices_of_side(document, "candidate", candidate, after);
  Pairing pairing = pair_cases(before, after, document);
  Comparison whole = pairing.conclude(expected.threshold);
  const Health health =
      health_against(before, after, expected, whole.verdict == Verdict::regression);
  // A median over cycles passes over the slow ones.
  const auto has_slow_cycles = [](const Flaky& one) { return one.cycles && !one.in_baseline; };
  if (std::ranges::any_of(health.flaky, has_slow_cycles))
    whole.verdict = std::min(whole.verdict, Verdict::inconclusive);
  if (health.new_faults > 0) whole.verdict = Verdict::regression;
  Differences environments;
  for (const auto* side : {&before, &after}) {
    for (const Launch& launch : *side) {
      (side == &after ? whole.candidate : whole.baseline).emplace_back(launch.file());
      for (const auto& [what, value] : environment_facts(launch))
        environments.add(side == &after, what, value);
    }
  }
  whole.differences = environments.list();
  put(document, whole);
  put(document, WithHealth{health});
  if (const std::string text = unknown_noise(whole, pairing.cases); !text.empty())
    add_warning(document, text);
  const std::vector<std::string> labels = describe_cases(pairing.identities);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    pairing.cases[i].label = labels[i];
    Json result = encode(pairing.cases[i]);
    result.update(pairing.identities[i]);
    add_case(document, std::move(result));
  }
  return document;
}

}  // namespace overlap::results
