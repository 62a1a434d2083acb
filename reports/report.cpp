#include "reports/report.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "reports/generic_view.h"
#include "reports/history.h"
#include "reports/page.h"
#include "reports/workbook.h"
#include "results/differences.h"
#include "results/outputs.h"
#include "support/encoding.h"
#include "support/input_files.h"
#include "support/text.h"
#include "support/whole_file.h"

namespace overlap::reports {
namespace {

View view_of_one(const Json& document, const SummaryOptions& options) {
  const Viewer* viewer = viewers().find(text_at(document, "command"));
  View view = (viewer != nullptr ? *viewer : view_generically)(document, options);
  if (view.title.empty()) {
    view.title = "overlap " + text_at(document, "command");
    if (number_at(field(document, "environment"), "ranks"))
      view.title += ": " + describe_job(document);
    if (const std::string started = text_at(document, "started"); !started.empty())
      view.title += ", " + started.substr(0, 10);
  }
  return view;
}

/// What a reader must know before believing the rest.
std::vector<std::string> warnings_about(const std::vector<Json>& launches) {
  std::int64_t wrong = 0, incomplete = 0, meaningless = 0;
  for (const Json& launch : launches) {
    const Json& cases = field(launch, "cases");
    wrong += std::count_if(cases.begin(), cases.end(),
                           [](const Json& result) { return number_at(result, "wrong") > 0; });
    incomplete +=
        field(launch, "complete") == false && field(launch, "command") != "analyze" ? 1 : 0;
    meaningless += field(field(launch, "environment"), "timings_meaningful") == false ? 1 : 0;
  }
  std::vector<std::string> lines;
  if (wrong > 0) lines.push_back(fmt::format("Wrong data in {}.", plural(wrong, "case")));
  if (meaningless > 0) lines.emplace_back("Ranks shared a GPU, so these timings mean nothing.");
  if (incomplete > 0 && launches.size() > 1) {
    lines.push_back(
        fmt::format("{} of {} launches did not complete.", incomplete, launches.size()));
  } else if (incomplete > 0) {
    const std::string error = text_at(launches[0], "error");
    lines.push_back("The launch did not complete" +
                    (error.empty() ? "." : ": " + shortened(error, 300)));
  }
  return lines;
}

Section environment_section(const Json& launch) {
  Section section{"Environment"};
  std::vector<std::string> order;
  std::map<std::string, std::vector<std::string>> values;
  for (const auto& [what, value] : results::environment_facts(launch)) {
    if (values[what].empty()) order.push_back(what);
    values[what].push_back(shortened(value, 100));
  }
  section.table.columns = {left("what"), left("value")};
  for (const std::string& what : order)
    section.table.rows.push_back({what, some_of(values[what], 4)});
  for (const Json& notice : field(launch, "notices")) {
    if (notice.is_string()) section.lines.push_back(notice.get<std::string>());
  }
  return section;
}

void append_view(View& whole, View part, const std::string& label) {
  for (const std::string& line : part.answer) whole.answer.push_back(label + line);
  for (Section& section : part.sections) {
    if (!section.title.empty()) section.title.insert(0, label);
    whole.sections.push_back(std::move(section));
  }
  if (whole.title.empty()) whole.title = part.title;
}

}  // namespace

View view_of(const std::vector<Json>& launches, const SummaryOptions& options) {
  std::vector<std::vector<const Json*>> groups;
  std::map<std::string, std::size_t> by_command;
  for (const Json& launch : launches) {
    const bool poolable = results::listed_rule(text_at(launch, "command")) != nullptr;
    const std::size_t group =
        poolable ? by_command.try_emplace(text_at(launch, "command"), groups.size()).first->second
                 : groups.size();
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(&launch);
  }
  View whole{.answer = warnings_about(launches)};
  for (const auto& group : groups) {
    const std::string label = groups.size() > 1 ? text_at(*group[0], "command") + ": " : "";
    if (group.size() == 1) {
      append_view(whole, view_of_one(*group[0], options), label);
      continue;
    }
    const std::vector<results::CaseHistory> histories = results::case_histories(group);
    View view = view_of_one(median_launch(group, histories), options);
    add_history(view, group, histories, options);
    append_view(whole, std::move(view), label);
  }
  if (launches.size() > 1) {
    whole.title = fmt::format("overlap report: {} launches", launches.size());
    whole.sections.push_back(launches_section(launches));
  } else if (const Json& command = field(launches.at(0), "command");
             command != "compare" && command != "analyze") {
    whole.sections.push_back(environment_section(launches[0]));
  }
  return whole;
}

std::string launch_page(const Json& document, const SummaryOptions& options) {
  return to_html(view_of(std::vector<Json>(1, document), options));
}

void ReportFiles::check() const {
  using results::Output;
  if (!xlsx.empty()) require_workbooks();
  std::set<std::filesystem::path> taken;
  for (const auto& [kind, name] : {std::pair{Output::html, html},
                                   {Output::markdown, markdown},
                                   {Output::csv, csv},
                                   {Output::xlsx, xlsx}}) {
    if (name.empty()) continue;
    results::require_replaceable(name, kind);
    if (!taken.insert(std::filesystem::absolute(name).lexically_normal()).second) {
      throw bad_input("{} names {}, as another flag does. Give each its own file.", flag_of(kind),
                      printable(name));
    }
  }
}

void ReportFiles::write(const View& view, const std::vector<Json>& launches) const {
  if (!html.empty()) write_whole(html, to_html(view));
  if (!markdown.empty()) write_whole(markdown, to_markdown(view));
  if (csv.empty() && xlsx.empty()) return;
  const std::vector<Sheet> sheets = sheets_of(launches);
  if (!csv.empty()) write_csv(csv, sheets[0]);
  if (!xlsx.empty()) write_workbook(xlsx, sheets);
}

}  // namespace overlap::reports
