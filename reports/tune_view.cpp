#include "reports/generic_view.h"
#include "reports/view.h"

namespace overlap::reports {
namespace {

View view_tuning(const Json& document, const SummaryOptions& options) {
  const Json& cases = field(document, "cases");
  const CaseLabels labels = case_labels(document);
  View view;
  BarChart chart{
      "Time together, by settings", "settings", "time", "ms", {"tried", "", "recommended"}};
  Json rows = Json::array();
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Json& result = cases[i];
    const bool recommended = field(result, "recommended") == true;
    const double ms = number_at(result, "both_s").value_or(0) * 1e3;
    chart.bars.push_back({labels[i], {recommended ? 0 : ms, 0, recommended ? ms : 0}});
    rows.push_back(result);
    rows.back()["case"] = labels[i];
    if (!recommended) continue;
    view.answer.push_back(field(result, "baseline") == true
                              ? fmt::format("Keep the settings as they are: {}.", labels[i])
                              : fmt::format("Recommended: {}, which is {} times as fast.",
                                            labels[i],
                                            format_number(number_at(result, "speedup"))));
  }
  if (view.answer.empty()) view.answer = {"No settings are recommended."};
  Section section{
      .title = "Settings",
      .table = table_of(rows, {"case", "both_s", "speedup", "speedup_interval", "recommended"},
                        options.unit)};
  if (!cases.empty()) section.charts.emplace_back(std::move(chart));
  view.sections.push_back(std::move(section));
  return view;
}

const bool kTuneView = viewers().add("tune", view_tuning);

}  // namespace
}  // namespace overlap::reports
