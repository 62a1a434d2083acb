#include "reports/generic_view.h"

#include <algorithm>
#include <map>

#include "results/case_rules.h"
#include "support/encoding.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

constexpr std::size_t kMostGenericColumns = 14;

std::string heading_for(std::string key, const BandwidthUnit& unit) {
  if (key.ends_with("_GBps")) key.replace(key.size() - 4, 4, unit.name);
  if (key.ends_with("_s") || key.ends_with("_ns") || key.ends_with("_bytes"))
    key.erase(key.rfind('_'));
  std::replace(key.begin(), key.end(), '_', ' ');
  return key == "bytes" ? "size" : key;
}

}  // namespace

std::string format_figure(const std::string& key, const Json& value, const BandwidthUnit& unit) {
  if (value.is_null()) return key == "error" || key == "op" || key == "root" ? "" : "n/a";
  if (value.is_string()) return shortened(value.get<std::string>(), 100);
  if (value.is_boolean()) return value == true ? "yes" : "no";
  if (key.ends_with("_interval") && value.is_array() && value.size() == 2) {
    const std::string figure = key.substr(0, key.rfind('_'));
    return format_figure(figure, value[0], unit) + " to " + format_figure(figure, value[1], unit);
  }
  if (!value.is_number()) return shortened(compact_json(value), 60);
  const auto number = value.get<double>();
  if (key.ends_with("_s")) return format_seconds(number);
  if (key.ends_with("_ns")) return format_seconds(number * 1e-9);
  if (key.ends_with("bytes")) return format_bytes(number);
  if (key.ends_with("_GBps")) return unit.format(number);
  if (key.ends_with("_share") || key == "efficiency" || key == "timeline_overlap")
    return format_share(number);
  return value.is_number_integer() ? compact_json(value) : fmt::format("{:.3g}", number);
}

Table table_of(const Json& objects, std::vector<std::string> keys, const BandwidthUnit& unit) {
  if (!objects.is_array()) return {};
  if (keys.empty() && !objects.empty() && objects.front().is_object()) {
    for (const auto& [key, value] : objects.front().items()) {
      if (value.is_primitive() && key != "directory" && keys.size() < kMostGenericColumns)
        keys.push_back(key);
    }
  }
  const std::size_t made = std::min(objects.size(), kMostShownRows);
  Table table{.rows = std::vector<std::vector<std::string>>(made), .unmade = objects.size() - made};
  for (const std::string& key : keys) {
    const auto known = std::find_if(objects.begin(), objects.end(), [&](const Json& object) {
      return !field(object, key).is_null();
    });
    if (known == objects.end()) continue;
    const std::string heading = heading_for(key, unit);
    table.columns.push_back(field(*known, key).is_number() ? right(heading) : left(heading));
    auto object = objects.begin();
    for (std::size_t row = 0; row < made; ++row, ++object) {
      if (row == kept_at_top(kMostShownRows)) std::advance(object, table.unmade);
      table.rows[row].push_back(format_figure(key, field(*object, key), unit));
    }
  }
  return table.columns.empty() ? Table() : table;
}

CaseLabels case_labels(const Json& document, const std::string& without) {
  const results::CaseRule rule = results::rule_for(document);
  CaseLabels labels;
  std::vector<Json> identities;
  std::map<std::string, std::size_t> positions;
  for (const Json& result : field(document, "cases")) {
    // Pooled launches may differ in these.
    const Json& job = result.contains("job") ? result["job"] : field(document, "environment");
    Json identity{{"command", field(document, "command")},
                  {"backend", field(job, "backend")},
                  {"ranks", field(job, "ranks")}};
    for (const std::string& key : rule.keys) {
      if (key != without && (key != "group_size" || field(result, key) != identity["ranks"]))
        identity[key] = field(result, key);
    }
    if (const Json& settings = field(result, "settings");
        !rule.only.empty() && settings.is_object())
      identity.update(settings);
    const auto [entry, added] = positions.try_emplace(compact_json(identity), identities.size());
    if (added) identities.push_back(std::move(identity));
    labels.of_case.push_back(entry->second);
  }
  labels.distinct = results::describe_cases(identities);
  return labels;
}

View view_generically(const Json& document, const SummaryOptions& options) {
  const Json& cases = field(document, "cases");
  const results::CaseRule rule = results::rule_for(document);
  const CaseLabels labels = case_labels(document);
  View view{.sections = {{.title = "Cases", .table = table_of(cases, {}, options.unit)}}};
  BarChart times{"Time of each case", "case", "time", "ms", {""}};
  std::optional<std::pair<double, std::string>> fastest;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto key = std::find_if(rule.times.begin(), rule.times.end(), [&](auto& time) {
      return number_at(cases[i], time).has_value();
    });
    if (key == rule.times.end()) continue;
    const double seconds = *number_at(cases[i], *key);
    times.parts[0] = heading_for(*key, options.unit);
    times.bars.push_back({labels[i], {seconds * 1e3}});
    if (!fastest || seconds < fastest->first) fastest = {seconds, labels[i]};
  }
  if (times.bars.size() > 1) {
    view.answer = {fmt::format("The fastest of {} takes {}: {}.", plural(times.bars.size(), "case"),
                               format_seconds(fastest->first), fastest->second)};
    view.sections[0].charts.emplace_back(std::move(times));
  } else if (fastest) {
    view.answer = {fmt::format("{}: {} time {}.", fastest->second, times.parts[0],
                               format_seconds(fastest->first))};
  } else if (text_at(document, "command") == "doctor") {
    const auto failed = std::count_if(cases.begin(), cases.end(), [](const Json& check) {
      return field(check, "status") == "fail";
    });
    view.answer = {fmt::format("{} of {} failed.", failed, plural(cases.size(), "check"))};
  } else {
    view.answer = {plural(cases.size(), "case") + "."};
  }
  if (cases.size() == 1)
    view.sections.push_back(
        {.title = "Modules", .table = table_of(field(cases[0], "modules"), {}, options.unit)});
  return view;
}

}  // namespace overlap::reports
