#include <algorithm>
#include <map>

#include "reports/summary.h"
#include "reports/table.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using Changes = std::vector<std::pair<std::string, std::string>>;

Changes changes_from(const Json& baseline, const Json& result) {
  Changes changes;
  for (const auto& [key, value] : field(result, "settings").items()) {
    if (value == field(field(baseline, "default_settings"), key)) continue;
    changes.emplace_back(key, value.is_string() ? printable(value.get<std::string>())
                              : value.is_null() ? ""
                                                : compact_json(value));
  }
  return changes;
}

std::string as_flags(const Changes& changes) {
  std::vector<std::string> flags;
  for (auto [key, value] : changes) {
    std::replace(key.begin(), key.end(), '_', '-');
    flags.push_back(value.empty() ? fmt::format("(no --{})", key)
                                  : fmt::format("--{} {}", key, value));
  }
  return flags.empty() ? "the default" : join(flags, " ");
}

std::string verdict(const Json& baseline, const std::vector<const Json*>& tried) {
  const auto challenger = std::find_if(tried.begin(), tried.end(), [](auto* c) {
    return field(*c, "speedup_interval").size() == 2;
  });
  const std::string kept = as_flags(changes_from(baseline, baseline));
  if (challenger == tried.end())
    return labelled("KEEP", kept + ": nothing that was tried beats it");
  const Json& best = **challenger;
  const Changes changes = changes_from(baseline, best);
  const Json& interval = best["speedup_interval"];
  const std::string gain =
      fmt::format("{:.2f}x (95% interval {:.2f} to {:.2f})", number_at(best, "speedup").value_or(0),
                  interval[0].get<double>(), interval[1].get<double>());
  if (field(best, "recommended") != true) {
    return labelled(
        "KEEP",
        fmt::format("{}: no gain could be confirmed. On fresh samples the best, {}, gave {}.", kept,
                    as_flags(changes), gain));
  }
  std::string text = labelled("CHANGE", as_flags(changes));
  text += labelled("GAIN", fmt::format("{} -> {} together, {} on fresh samples",
                                       format_seconds(number_at(baseline, "both_s")),
                                       format_seconds(number_at(best, "both_s")), gain));
  text += "\nIn a PyTorch job:\n";
  for (const Json& line : field(best, "advice"))
    text += "  " + printable(line.get<std::string>()) + "\n";
  return text;
}

std::string one_search(const std::vector<const Json*>& tried) {
  constexpr std::size_t shown = 8;
  const auto found = std::find_if(tried.begin(), tried.end(),
                                  [](auto* c) { return field(*c, "baseline") == true; });
  const Json& baseline = found == tried.end() ? *tried[0] : **found;
  Table table{{left("settings"), right("both"), right("speedup"), right("samples")}};
  std::string failures;
  for (const Json* result : tried) {
    const std::string flags = as_flags(changes_from(baseline, *result));
    if (!text_at(*result, "error").empty()) {
      failures += labelled("failed", flags + ": " + text_at(*result, "error"));
    } else if (table.rows.size() < shown || result == &baseline) {
      table.rows.push_back({flags, format_seconds(number_at(*result, "both_s")),
                            format_number(number_at(*result, "speedup")) + "x",
                            compact_json(field(*result, "rounds"))});
    }
  }
  const double untried = number_at(baseline, "candidates").value_or(0) - std::ssize(tried);
  if (untried > 0)
    failures +=
        labelled("untried", fmt::format("{} more. Raise --max-seconds to try them.", untried));
  return fmt::format("{} of {}: tried {} of {} settings; the leaders\n\n{}\n{}{}\n",
                     printable(text_at(baseline, "collective")),
                     format_bytes(number_at(baseline, "bytes")), tried.size(),
                     number_at(baseline, "candidates").value_or(0), to_terminal(table), failures,
                     verdict(baseline, tried));
}

std::string summarise_tune(const Json& document, const SummaryOptions& /*options*/) {
  std::map<std::pair<std::string, double>, std::vector<const Json*>> searches;
  for (const Json& result : field(document, "cases"))
    searches[{text_at(result, "collective"), number_at(result, "bytes").value_or(0)}].push_back(
        &result);
  std::string text = describe_job(document) + "\n";
  for (const auto& [subject, tried] : searches) text += one_search(tried);
  return text + closing_lines(document);
}

const bool kTuneSummary = summarisers().add("tune", summarise_tune);

}  // namespace
}  // namespace overlap::reports
