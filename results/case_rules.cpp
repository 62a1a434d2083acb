#include "results/case_rules.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "support/encoding.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::results {
namespace {

std::vector<std::string> with_keys(std::vector<std::string> keys,
                                   const std::vector<std::string>& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

/// Tools that hold only doubles write 2 as 2.0.
Json key_at(const Json& object, const std::string& key) {
  const Json& value = field(object, key);
  const bool is_count = key == "ranks" || (value.is_number_float() && key != "dropout");
  const auto whole = is_count ? whole_at(object, key) : std::nullopt;
  return whole ? Json(*whole) : value;
}

Json identity_of(const CaseRule& rule, CaseHistory::Entry entry) {
  const Json& environment = field(*entry.launch, "environment");
  Json identity{{"command", field(*entry.launch, "command")},
                {"backend", field(environment, "backend")},
                {"ranks", key_at(environment, "ranks")}};
  for (const std::string& key : rule.keys) identity[key] = key_at(*entry.result, key);
  // A group of all the ranks says nothing more.
  if (identity.contains("group_size") && identity["group_size"] == identity["ranks"])
    identity["group_size"] = nullptr;
  return identity;
}

std::string describe_key(const std::string& key, const Json& value) {
  if (key == "in_place") return value == true ? "in place" : "out of place";
  if (value.is_string()) return shortened(value.get<std::string>(), 60);
  if (value.is_number() && key.ends_with("bytes")) return format_bytes(value.get<double>());
  if (key == "ranks") return compact_json(value) + " ranks";
  return key + " " + shortened(compact_json(value), 60);
}

}  // namespace

const CaseRule* listed_rule(const std::string& command) {
  static const std::vector<std::string> gemms{"collective", "bytes",   "dtype", "group_size",
                                              "seq_len",    "d_model", "layers"};
  static const std::vector<std::string> model{
      "model",      "parameters", "matmul_flops", "dtype",   "seq_len",      "batch_size",
      "accumulate", "optimizer",  "parallel",     "dropout", "bucket_bytes", "budget_bytes"};
  static const std::map<std::string, CaseRule> rules{
      {"bandwidth",
       {{"collective", "bytes", "dtype", "op", "root", "group_size", "in_place"},
        {"time_s"},
        "busbw_GBps"}},
      {"run", {gemms, {"both_s"}}},
      // Each search takes its own path, so only its outcome is comparable.
      {"tune", {.keys = gemms, .times = {"both_s"}, .only = "recommended"}},
      {"step", {model, {"step_s"}}},
      {"estimate", {with_keys(model, {"hardware", "world_size", "mode"}), {"step_s"}}},
      {"checkpoint", {with_keys(model, {"hardware", "world_size"}), {"step_s", "predicted_s"}}},
      {"optimizer", {{"optimizer", "variant", "dtype", "shape", "tensors"}, {"step_s"}}},
  };
  const auto found = rules.find(command);
  return found == rules.end() ? nullptr : &found->second;
}

CaseRule rule_for(const Json& launch) {
  const std::string command = text_at(launch, "command");
  if (const CaseRule* listed = listed_rule(command)) return *listed;
  CaseRule rule;
  const Json& cases = field(launch, "cases");
  if (cases.empty() || command == "compare" || command == "doctor") return rule;
  for (const auto& [key, value] : cases.front().items()) {
    if (key.ends_with("_s") && rule.times.empty()) rule.times.push_back(key);
    if (key == "bytes" || (value.is_string() && key != "error")) rule.keys.push_back(key);
  }
  return rule;
}

Json CaseHistory::identity() const { return identity_of(*rule, entries[0]); }

std::string CaseHistory::time_key() const {
  for (const std::string& key : rule->times) {
    if (std::any_of(entries.begin(), entries.end(),
                    [&](auto& entry) { return number_at(*entry.result, key) > 0; }))
      return key;
  }
  return {};
}

std::vector<std::pair<double, CaseHistory::Entry>> CaseHistory::timed_entries() const {
  const std::string key = time_key();
  std::vector<std::pair<double, Entry>> timed;
  for (const Entry& entry : entries) {
    const auto time = number_at(*entry.result, key);
    if (time > 0 && case_failure(*entry.result).empty()) timed.emplace_back(*time, entry);
  }
  std::stable_sort(timed.begin(), timed.end(), [](auto& a, auto& b) { return a.first < b.first; });
  return timed;
}

std::vector<CaseHistory> case_histories(const std::vector<const Json*>& launches) {
  std::vector<CaseHistory> histories;
  // By the identity's hash: a million identities would take more memory than their cases.
  std::unordered_multimap<std::size_t, std::size_t> positions;
  for (const Json* launch : launches) {
    const auto rule = std::make_shared<const CaseRule>(rule_for(*launch));
    if (rule->times.empty()) continue;
    for (const Json& result : field(*launch, "cases")) {
      if (!rule->only.empty() && field(result, rule->only) != true) continue;
      const Json identity = identity_of(*rule, {launch, &result});
      const std::size_t hash = std::hash<std::string>{}(compact_json(identity));
      const auto [first, last] = positions.equal_range(hash);
      auto entry = std::find_if(
          first, last, [&](auto& known) { return histories[known.second].identity() == identity; });
      if (entry == last) {
        entry = positions.emplace(hash, histories.size());
        histories.push_back({rule});
      }
      histories[entry->second].entries.push_back({launch, &result});
    }
  }
  return histories;
}

std::string case_failure(const Json& result) {
  if (number_at(result, "wrong") > 0) return "it gave wrong data";
  return text_at(result, "error");
}

std::vector<std::string> describe_cases(const std::vector<Json>& all) {
  std::set<std::string> shown{"collective", "bytes", "model", "budget_bytes", "variant"};
  std::map<std::string, const Json*> first_values;
  for (const Json& identity : all) {
    for (const auto& [key, value] : identity.items()) {
      if (!value.is_null() && *first_values.try_emplace(key, &value).first->second != value)
        shown.insert(key);
    }
  }
  shown.insert("group_size");
  std::vector<std::string> labels;
  for (const Json& identity : all) {
    std::vector<std::string> parts;
    for (const auto& [key, value] : identity.items()) {
      if (shown.contains(key) && !value.is_null()) parts.push_back(describe_key(key, value));
    }
    labels.push_back(parts.empty() ? text_at(identity, "command") : join(parts, ", "));
  }
  return labels;
}

}  // namespace overlap::results
