#include "results/compare.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "results/case_rules.h"
#include "results/differences.h"
#include "results/document.h"
#include "results/verdict.h"
#include "support/error.h"
#include "support/input_files.h"
#include "support/text.h"

namespace overlap::results {
namespace {

std::vector<CaseHistory> histories_of(const Loaded& side) {
  std::vector<const Json*> launches;
  for (const Json& launch : side.launches) {
    if (field(launch["environment"], "timings_meaningful") == false) {
      throw bad_input("cannot compare {}: its ranks shared a GPU, so its times mean nothing.",
                      printable(text_at(launch, "source")));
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
  std::map<const Json*, std::vector<double>> by_launch;
  for (const auto& [launch, result] : history.entries) {
    const auto value = number_at(*result, key);
    if (value > 0 && case_failure(*result).empty()) by_launch[launch].push_back(*value);
  }
  std::vector<double> samples;
  samples.reserve(by_launch.size());
  for (auto& [launch, values] : by_launch) samples.push_back(median(std::move(values)));
  return samples;
}

Json geometric_mean(std::vector<double> values) {
  for (double& value : values) value = std::log(value);
  return values.empty() ? Json() : Json(std::exp(mean(values)));
}

void refuse_other_methods(const Loaded& baseline, const Loaded& candidate) {
  const Json* first = nullptr;
  for (const Loaded* side : {&baseline, &candidate}) {
    for (const Json& launch : side->launches) {
      if (field(launch, "method").is_null()) continue;
      if (first == nullptr) first = &launch;
      if (launch["method"] == (*first)["method"]) continue;
      throw bad_input(
          "cannot compare {} with {}: they were measured by method {} and method {}. Measure both "
          "with one version of overlap.",
          printable(text_at(*first, "source")), printable(text_at(launch, "source")),
          printable(compact_json((*first)["method"])), printable(compact_json(launch["method"])));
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

Json compared_case(const Json& identity, const std::string& metric) {
  Json result{{"collective", nullptr}, {"bytes", nullptr}};
  result.update(identity);
  result.update(Json{{"label", nullptr},
                     {"metric", metric},
                     {"baseline", nullptr},
                     {"candidate", nullptr},
                     {"baseline_launches", 0},
                     {"candidate_launches", 0},
                     {"change", nullptr},
                     {"change_interval", nullptr},
                     {"verdict", name_of(Verdict::regression)},
                     {"reason", nullptr},
                     {"more_launches", nullptr}});
  return result;
}

/// Why a case is a regression whatever its times, or an empty string.
std::string candidate_fault(const CaseHistory* history, const std::string& time_key) {
  if (history == nullptr) return "it is missing";
  for (const CaseHistory::Entry& entry : history->entries) {
    if (std::string failure = case_failure(*entry.result); !failure.empty()) return failure;
  }
  return launch_samples(*history, time_key).empty() ? "it has no " + time_key : "";
}

class Comparison {
 public:
  std::vector<Json> cases;

  void add_pair(const CaseHistory& before, const CaseHistory* after) {
    const std::string time = before.time_key();
    // With one rank, busbw is zero.
    const bool as_rate = !launch_samples(before, before.rule->rate).empty();
    const std::string metric = as_rate ? before.rule->rate : time;
    Json& result = add(before.identity(), metric);
    TimeSamples samples{launch_samples(before, time), {}, as_rate};
    result["baseline"] = geometric_mean(launch_samples(before, metric));
    result["baseline_launches"] = samples.baseline.size();
    if (const std::string fault = candidate_fault(after, time); !fault.empty()) {
      result["reason"] = fault;
      return;
    }
    samples.candidate = launch_samples(*after, time);
    result["candidate"] = geometric_mean(launch_samples(*after, metric));
    result["candidate_launches"] = samples.candidate.size();
    timed_.push_back(cases.size() - 1);
    samples_.push_back(std::move(samples));
  }

  Json& add(const Json& identity, const std::string& metric) {
    identities_.push_back(identity);
    return cases.emplace_back(compared_case(identity, metric));
  }

  Verdict conclude(double threshold) {
    const std::vector<std::string> labels = describe_cases(identities_);
    for (std::size_t i = 0; i < cases.size(); ++i) cases[i]["label"] = labels[i];
    Verdict overall = timed_.size() < cases.size() ? Verdict::regression : Verdict::same;
    const std::vector<Judgement> judgements = judge(samples_, threshold);
    for (std::size_t i = 0; i < judgements.size(); ++i) {
      const Judgement& judged = judgements[i];
      Json& result = cases[timed_[i]];
      result["change"] = judged.change;
      if (judged.interval)
        result["change_interval"] = {judged.interval->low, judged.interval->high};
      result["verdict"] = name_of(judged.verdict);
      result["more_launches"] = or_null(judged.more_launches);
      overall = std::min(overall, judged.verdict);
    }
    return overall;
  }

 private:
  std::vector<Json> identities_;
  std::vector<std::size_t> timed_;  // in `cases`
  std::vector<TimeSamples> samples_;
};

Json side_sources(const Loaded& side) {
  Json sources = Json::array();
  for (const Json& launch : side.launches) sources.push_back(field(launch, "source"));
  return sources;
}

}  // namespace

Json compare(const Loaded& baseline, const Loaded& candidate, double threshold) {
  refuse_other_methods(baseline, candidate);
  std::vector<CaseHistory> before = histories_of(baseline);
  std::erase_if(before, [](const CaseHistory& history) {
    return launch_samples(history, history.time_key()).empty();
  });
  if (before.empty()) {
    throw bad_input(
        "cannot compare: the baseline ({}, from {}) has no case with a time and correct data.",
        printable(text_at(baseline.launches[0], "source")),
        printable(text_at(baseline.launches[0], "command")));
  }
  const std::vector<CaseHistory> after = histories_of(candidate);
  std::map<std::string, const CaseHistory*> unpaired;
  for (const CaseHistory& history : after) unpaired[compact_json(history.identity())] = &history;

  Comparison comparison;
  for (const CaseHistory& history : before) {
    const auto partner = unpaired.extract(compact_json(history.identity()));
    comparison.add_pair(history, partner.empty() ? nullptr : partner.mapped());
  }
  const auto failed = [](const Json& launch) { return launch["complete"] == false; };
  if (unpaired.size() == after.size()) {
    std::vector<std::string> causes = disjoint_keys(identities_of(before), identities_of(after));
    // A launch that failed early has its cases missing, unless it was another job altogether.
    const bool any_failed =
        std::any_of(candidate.launches.begin(), candidate.launches.end(), failed);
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
      return number_at(*entry.result, "wrong") > 0;
    };
    if (std::any_of(history->entries.begin(), history->entries.end(), wrong)) {
      comparison.add(history->identity(), "wrong")["reason"] = "it gave wrong data";
    } else if (!history->time_key().empty()) {
      only_new.push_back(history->identity());
    }
  }
  for (const Json& launch : candidate.launches) {
    if (!failed(launch)) continue;
    const std::string error = text_at(launch, "error");
    const Json identity{{"command", launch["command"]},
                        {"collective", field(field(launch, "sweep"), "collective")}};
    comparison.add(identity, "complete")["reason"] = fmt::format(
        "{} did not complete{}", text_at(launch, "source"), error.empty() ? "" : ": " + error);
  }

  Json document = new_document("compare");
  document["verdict"] = name_of(comparison.conclude(threshold));
  document["complete"] = true;
  document["environment"] = candidate.launches.back()["environment"];
  document["threshold"] = threshold;
  document["baseline"] = side_sources(baseline);
  document["candidate"] = side_sources(candidate);
  document["differences"] = environment_differences(baseline.launches, candidate.launches);
  std::vector<std::string> notices = baseline.notices;
  notices.insert(notices.end(), candidate.notices.begin(), candidate.notices.end());
  if (!only_new.empty()) {
    notices.push_back(fmt::format("not judged, for want of a baseline: {}, such as {}",
                                  plural(only_new.size(), "case"),
                                  printable(describe_cases(only_new)[0])));
  }
  const auto by_threshold = [](const Json& result) {
    return !result["change"].is_null() && result["change_interval"].is_null();
  };
  document["threshold_only"] =
      std::any_of(comparison.cases.begin(), comparison.cases.end(), by_threshold);
  document["notices"] = notices;
  document["cases"] = std::move(comparison.cases);
  return document;
}

}  // namespace overlap::results
