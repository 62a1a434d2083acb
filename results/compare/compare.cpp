#include "results/compare/compare.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "results/compare/case_rules.h"
#include "results/compare/differences.h"
#include "results/compare/verdict.h"
#include "results/document.h"
#include "support/error.h"
#include "support/input_files.h"
#include "support/text.h"

namespace overlap::results {
namespace {

constexpr const char* kIncomplete = "complete";
constexpr const char* kWrongData = "wrong";

std::vector<CaseHistory> histories_of(const std::vector<Launch>& side) {
  std::vector<const Launch*> launches;
  for (const Launch& launch : side) {
    if (launch.job().timings_meaningful == false) {
      throw bad_input("cannot compare {}: its ranks shared a GPU, so its times mean nothing.",
                      printable(launch.file()));
    }
    launches.push_back(&launch);
  }
  std::vector<CaseHistory> histories = case_histories(launches);
  std::erase_if(histories, [](const CaseHistory& history) {
    return field(*history.entries[0].result, "bytes") == 0;
  });
  return histories;
}

/// A value per launch. Where a launch repeats a case, that is still one sample.
std::vector<double> launch_samples(const CaseHistory& history, const std::string& key) {
  std::map<const Launch*, std::vector<double>> by_launch;
  for (const auto& [launch, result] : history.entries) {
    const auto value = number_at(*result, key);
    if (value > 0 && case_failure(*result).empty()) by_launch[launch].push_back(*value);
  }
  std::vector<double> samples;
  samples.reserve(by_launch.size());
  for (auto& [launch, values] : by_launch) samples.push_back(median(std::move(values)));
  return samples;
}

double geometric_mean(std::vector<double> values) {
  for (double& value : values) value = std::log(value);
  return values.empty() ? NAN : std::exp(mean(values));
}

void refuse_other_methods(const std::vector<Launch>& baseline,
                          const std::vector<Launch>& candidate) {
  const Launch* first = nullptr;
  for (const auto* side : {&baseline, &candidate}) {
    for (const Launch& launch : *side) {
      if (!launch.method.known()) continue;
      if (first == nullptr) first = &launch;
      if (launch.method == first->method) continue;
      throw bad_input(
          "cannot compare {} with {}: they were measured by method {} and method {}. Measure both "
          "with one version of overlap.",
          printable(first->file()), printable(launch.file()), show(first->method),
          show(launch.method));
    }
  }
}

/// Each key for which the two lists of objects have no value in common.
std::vector<std::string> disjoint_keys(const std::vector<Json>& baseline,
                                       const std::vector<Json>& candidate) {
  std::vector<std::string> found;
  if (baseline.empty() || candidate.empty()) return found;
  for (const auto& item : baseline[0].items()) {
    const auto values = [&](const std::vector<Json>& side) {
      std::set<std::string> texts;
      for (const Json& identity : side) {
        const Json& value = field(identity, item.key());
        texts.insert(value.is_string() ? value.get<std::string>()
                     : value.is_null() ? "not given"
                                       : compact_json(value));
      }
      return std::vector(texts.begin(), texts.end());
    };
    const std::vector<std::string> before = values(baseline), after = values(candidate);
    if (std::find_first_of(before.begin(), before.end(), after.begin(), after.end()) !=
        before.end())
      continue;
    found.push_back(printable(fmt::format("{} is {} in the baseline and {} in the candidate",
                                          item.key(), some_of(before, 3), some_of(after, 3))));
    if (item.key() == "command") break;
  }
  return found;
}

std::vector<Json> identities_of(const std::vector<CaseHistory>& histories) {
  std::vector<Json> identities;
  identities.reserve(histories.size());
  for (const CaseHistory& history : histories) identities.push_back(history.identity());
  return identities;
}

/// Why a case is a regression whatever its times, or an empty string.
std::string candidate_fault(const CaseHistory* history, const std::string& time_key) {
  if (history == nullptr) return "it is missing";
  for (const CaseHistory::Entry& entry : history->entries) {
    if (std::string failure = case_failure(*entry.result); !failure.empty()) return failure;
  }
  return launch_samples(*history, time_key).empty() ? "it has no " + time_key : "";
}

class Pairing {
 public:
  std::vector<ComparedCase> cases;
  std::vector<Json> identities;

  void add_pair(const CaseHistory& before, const CaseHistory* after) {
    const std::string time = before.time_key();
    // With one rank, busbw is zero.
    const bool as_rate = !launch_samples(before, before.rule->rate).empty();
    ComparedCase& result = add(before.identity(), as_rate ? before.rule->rate : time);
    TimeSamples samples{launch_samples(before, time), {}, as_rate};
    result.baseline = geometric_mean(launch_samples(before, result.metric));
    result.baseline_launches = samples.baseline.size();
    result.reason = candidate_fault(after, time);
    if (!result.reason.empty()) return;
    samples.candidate = launch_samples(*after, time);
    result.candidate = geometric_mean(launch_samples(*after, result.metric));
    result.candidate_launches = samples.candidate.size();
    timed_.push_back(cases.size() - 1);
    samples_.push_back(std::move(samples));
  }

  ComparedCase& add(const Json& identity, const std::string& metric) {
    identities.push_back(identity);
    return cases.emplace_back(ComparedCase{.metric = metric});
  }

  Verdict conclude(double threshold) {
    const std::vector<std::string> labels = describe_cases(identities);
    for (std::size_t i = 0; i < cases.size(); ++i) cases[i].label = labels[i];
    Verdict overall = timed_.size() < cases.size() ? Verdict::regression : Verdict::same;
    const std::vector<Judgement> judgements = judge(samples_, threshold);
    for (std::size_t i = 0; i < judgements.size(); ++i) {
      const Judgement& judged = judgements[i];
      ComparedCase& result = cases[timed_[i]];
      result.change = judged.change;
      result.change_interval = judged.interval;
      result.verdict = judged.verdict;
      result.more_launches = judged.more_launches;
      overall = std::min(overall, judged.verdict);
    }
    return overall;
  }

 private:
  std::vector<std::size_t> timed_;  // in `cases`
  std::vector<TimeSamples> samples_;
};

std::vector<Text> files_of(const std::vector<Launch>& side) {
  std::vector<Text> files;
  files.reserve(side.size());
  for (const Launch& launch : side) files.emplace_back(launch.file());
  return files;
}

}  // namespace

ComparedCase::Measure ComparedCase::measure() const {
  if (metric == kIncomplete) return Measure::launch;
  if (metric == kWrongData) return Measure::data;
  if (metric == listed_rule("bandwidth")->rate) return Measure::busbw;
  return metric == listed_rule("run")->times[0] ? Measure::time_together : Measure::time;
}

Json compare(const Loaded& baseline, const Loaded& candidate, double threshold) {
  const std::vector<Launch> old_launches = read_launches(baseline.launches),
                            new_launches = read_launches(candidate.launches);
  refuse_other_methods(old_launches, new_launches);
  std::vector<CaseHistory> before = histories_of(old_launches);
  std::erase_if(before, [](const CaseHistory& history) {
    return launch_samples(history, history.time_key()).empty();
  });
  if (before.empty()) {
    throw bad_input(
        "cannot compare: the baseline ({}, from {}) has no case with a time and correct data.",
        printable(old_launches[0].file()), printable(old_launches[0].command));
  }
  const std::vector<CaseHistory> after = histories_of(new_launches);
  std::map<std::string, const CaseHistory*> unpaired;
  for (const CaseHistory& history : after) unpaired[compact_json(history.identity())] = &history;

  Pairing pairing;
  for (const CaseHistory& history : before) {
    const auto partner = unpaired.extract(compact_json(history.identity()));
    pairing.add_pair(history, partner.empty() ? nullptr : partner.mapped());
  }
  if (unpaired.size() == after.size()) {
    std::vector<std::string> causes = disjoint_keys(identities_of(before), identities_of(after));
    // A launch that failed early has its cases missing, unless it was another job altogether.
    const bool any_failed = !std::ranges::all_of(new_launches, &Launch::complete);
    if (any_failed)
      std::erase_if(causes, [](const std::string& cause) { return cause.starts_with("bytes "); });
    if (!any_failed || !causes.empty()) {
      throw bad_input("cannot compare: the two sides have no case in common{}.",
                      causes.empty() ? "" : ": " + join(causes, "; "));
    }
  }
  std::vector<Json> only_new;
  for (const auto& [key, history] : unpaired) {
    const auto wrong = [](const CaseHistory::Entry& entry) {
      return read<Soundness>(*entry.result).wrong > 0;
    };
    if (std::ranges::any_of(history->entries, wrong)) {
      pairing.add(history->identity(), kWrongData).reason = "it gave wrong data";
    } else if (!history->time_key().empty()) {
      only_new.push_back(history->identity());
    }
  }
  for (const Launch& launch : new_launches) {
    if (launch.complete) continue;
    const Json identity{{"command", launch.command},
                        {"collective", encode(launch.sweep.value_or(Sweep()).collective)}};
    pairing.add(identity, kIncomplete).reason = fmt::format(
        "{} did not complete{}", launch.file(), launch.error.empty() ? "" : ": " + launch.error);
  }

  Json document = new_document("compare");
  const auto by_threshold = [](const ComparedCase& result) {
    return result.change.known() && !result.change_interval.known();
  };
  put(document, Comparison{pairing.conclude(threshold), threshold, files_of(old_launches),
                           files_of(new_launches),
                           environment_differences(baseline.launches, candidate.launches),
                           std::ranges::any_of(pairing.cases, by_threshold)});
  document["complete"] = true;
  document["environment"] = candidate.launches.back()["environment"];
  std::vector<std::string> notices = baseline.notices;
  notices.insert(notices.end(), candidate.notices.begin(), candidate.notices.end());
  if (!only_new.empty()) {
    notices.push_back(fmt::format("not judged, for want of a baseline: {}, such as {}",
                                  plural(only_new.size(), "case"),
                                  printable(describe_cases(only_new)[0])));
  }
  document["notices"] = notices;
  for (std::size_t i = 0; i < pairing.cases.size(); ++i) {
    Json result = encode(pairing.cases[i]);
    result.update(pairing.identities[i]);
    add_case(document, std::move(result));
  }
  return document;
}

}  // namespace overlap::results
