#include "reports/launches.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include <set>

#include "reports/formats/terminal.h"
#include "reports/health/health.h"
#include "reports/history.h"
#include "results/differences.h"
#include "results/overlap_case.h"
#include "results/prediction.h"
#include "support/encoding.h"
#include "support/input_files.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::Launch;

/// For a later release's command.
Report plain_report(const Launch& launch, const Options& /*options*/) {
  constexpr std::size_t most_columns = 14;
  Table table;
  for (const auto& [key, value] : launch.cases->front().items()) {
    if (value.is_primitive() && table.columns.size() < most_columns)
      table.columns.push_back(left(key));
  }
  table.make_rows(launch.cases->size(), [&](std::size_t i) {
    std::vector<std::string> row;
    for (const Table::Column& column : table.columns) {
      const Json& value = field((*launch.cases)[i], column.heading);
      row.push_back(
          value.is_number() && column.heading.ends_with("_s") ? format_seconds(value.get<double>())
          : value.is_null()
              ? "n/a"
              : shortened(value.is_string() ? value.get<std::string>() : compact_json(value), 100));
    }
    return row;
  });
  return {fmt::format("{} of a command that this release does not know.",
                      plural(launch.cases->size(), "case")),
          {},
          {{"Cases", {}, std::move(table)}}};
}

Report report_of_one(const Launch& launch, const Options& options) {
  const Reporter* reporter = reporters().find(launch.command);
  Report report{"Nothing was measured."};
  if (!launch.cases->empty() || launch.reads_files() || results::found_no_layout(launch))
    report = (reporter != nullptr ? reporter->report : plain_report)(launch, options);
  if (report.title.empty()) {
    report.title = "overlap " + launch.command;
    if (launch.job().ranks.known()) report.title += ": " + describe_job(launch);
    if (!launch.started.empty()) report.title += ", " + launch.started.substr(0, 10);
  }
  return report;
}

/// As sentences, before the Report's own, and without those that it says already.
void add_warnings(Report& report, const std::vector<results::Warning>& warnings, bool all) {
  constexpr std::size_t most = 8;
  std::set<std::string> said{report.headline};
  for (const auto* lines : {&report.answer, &report.warnings}) {
    for (const Line& line : *lines) said.insert(line.text);
  }
  std::vector<Line> lines;
  for (auto [label, text] : warnings) {
    if (!said.insert(text).second) continue;
    text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
    lines.emplace_back(label, text.ends_with('.') || text.ends_with('?') ? text : text + ".");
  }
  if (!all && lines.size() > most + 1) {
    const std::size_t more = lines.size() - most;
    lines.erase(lines.begin() + most, lines.end());
    lines.emplace_back("WARNING", fmt::format("There are {} more, which --verbose shows.", more));
  }
  report.warnings.insert(report.warnings.begin(), lines.begin(), lines.end());
}

Section environment_section(const Launch& launch) {
  Section section{
      .title = "Environment", .table = {{left("what"), left("value")}}, .brief_rows = 0};
  std::vector<std::string> order;
  std::map<std::string, std::vector<std::string>> values;
  for (const auto& [what, value] : results::environment_facts(launch)) {
    if (values[what].empty()) order.push_back(what);
    values[what].push_back(shortened(value, 100));
  }
  for (const std::string& what : order)
    section.table.rows.push_back({what, some_of(values[what], 4)});
  section.lines.assign(launch.notices.begin(), launch.notices.end());
  return section;
}

void append_report(Report& whole, Report part, const std::string& label) {
  if (whole.headline.empty()) {
    whole.headline = label + part.headline;
    whole.title = part.title;
  } else {
    whole.answer.emplace_back(label + part.headline);
  }
  whole.warnings.insert(whole.warnings.end(), part.warnings.begin(), part.warnings.end());
  whole.answer.insert(whole.answer.end(), part.answer.begin(), part.answer.end());
  for (Section& section : part.sections) {
    if (!section.title.empty()) section.title.insert(0, label);
    whole.sections.push_back(std::move(section));
  }
}

/// Faults of hosts and links lead the answer, as does the verdict that was asked for.
void add_health(Report& report, std::span<const Launch> launches, const results::Health& health,
                const Options& options) {
  const bool asked = options.check || health.least_busbw_GBps.known() || launches[0].by_pairs();
  // That a lone launch failed is said already, and says nothing of which host did.
  if (!asked && launches.size() == 1 && health.failed_launches > 0) return;
  Options own = options;
  own.check = asked;
  std::vector<Line> lines = health_lines(health, own);
  std::vector<Section> sections = health_sections(health, options);
  const bool leads = !lines.empty() && (asked || (health.any_fault() && launches.size() > 1));
  if (leads) {
    report.answer.insert(report.answer.begin(), report.headline);
    const bool sentence = lines[0].label.empty();
    report.headline = sentence ? lines[0].text : "No verdict on the hosts.";
    if (sentence) lines.erase(lines.begin());
    if (asked && !health.all_ok && !health.any_fault() && sentence) {
      lines.insert(lines.begin(), report.headline);
      report.headline = health.failed_launches > 0
                            ? fmt::format("No all-clear: {} of the latest launches failed.",
                                          show(health.failed_launches))
                        : health.unjudged.empty() && !health.flaky.empty()
                            ? "No all-clear: some launches were much slower than their repeats."
                            : "No all-clear: some hosts or launches could not be judged.";
    }
  }
  report.answer.insert(leads ? report.answer.begin() : report.answer.end(), lines.begin(),
                       lines.end());
  report.sections.insert(leads ? report.sections.begin() : report.sections.end(),
                         std::make_move_iterator(sections.begin()),
                         std::make_move_iterator(sections.end()));
}

std::vector<Line> files_written(const Launch& launch) {
  if (launch.directory.empty()) return {};
  const std::filesystem::path directory(launch.directory.c_str());
  std::error_code ignored;
  std::vector<std::string> written;
  for (const char* name : {"results.json", "report.html"}) {
    if (std::filesystem::exists(directory / name, ignored)) written.emplace_back(name);
  }
  if (!launch.cases->empty() && !read<results::RunCase>(launch.cases->front()).traces.empty())
    written.emplace_back("traces");
  if (written.empty()) return {};
  const std::string near = directory.lexically_relative(std::filesystem::current_path(ignored));
  return {{"wrote", fmt::format("{}/ ({})",
                                near.empty() || near.starts_with("..") ? directory.string() : near,
                                join(written, ", "))}};
}

}  // namespace

Report report_of(std::span<const Launch> launches, const results::Health& health,
                 const std::vector<results::Warning>& warnings, const Options& options) {
  const auto poolable = [](const Launch& launch) { return !launch.kind->times.empty(); };
  const bool one_kind =
      poolable(launches[0]) &&
      std::ranges::count(launches, launches[0].command, &Launch::command) == std::ssize(launches);
  Report whole;
  const auto add_group = [&](std::span<const Launch> group) {
    append_report(whole,
                  group.size() == 1 && !group[0].by_pairs()
                      ? report_of_one(group[0], options)
                      : pooled_report(group, health, report_of_one, options),
                  group.size() < launches.size() ? group[0].command + ": " : "");
  };
  if (one_kind) add_group(launches);
  std::set<std::string> pooled;
  for (const Launch& launch : one_kind ? launches.first(0) : launches) {
    if (!poolable(launch)) {
      add_group({&launch, 1});
    } else if (pooled.insert(launch.command).second) {
      std::vector<Launch> group;
      std::ranges::copy_if(launches, std::back_inserter(group),
                           [&](const Launch& other) { return other.command == launch.command; });
      add_group(group);
    }
  }
  add_health(whole, launches, health, options);
  add_warnings(whole, warnings, options.verbose);
  if (launches.size() > 1) {
    whole.title = fmt::format("overlap report: {} launches", launches.size());
    whole.sections.push_back(launches_section(launches));
  } else if (!launches[0].reads_files() && launches[0].job().ranks.known()) {
    whole.sections.push_back(environment_section(launches[0]));
  }
  tidy(whole);
  return whole;
}

Report report_of(const Launch& launch, const Options& options) {
  return report_of({&launch, 1}, results::health_of({&launch, 1}),
                   results::warnings_about({&launch, 1}), options);
}

std::string summary(const Json& document, const Options& options) {
  const Launch launch(document);
  const Report report = report_of(launch, options);
  const Reporter* reporter = reporters().find(launch.command);
  if (reporter != nullptr && reporter->summary != nullptr)
    return reporter->summary(launch, report, files_written(launch), options);
  return to_terminal(report, options.verbose) + to_terminal(files_written(launch));
}

}  // namespace overlap::reports
