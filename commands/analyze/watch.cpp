#include "commands/analyze/watch.h"

#include <algorithm>

#include "hangs/records.h"
#include "recording/records.h"
#include "support/input_files.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

constexpr std::size_t kMostSlowdownLines = 4;

std::string slowdown_words(const recording::Slowdown& slowdown) {
  std::vector<std::string> ranks;
  for (const Count rank : slowdown.ranks) ranks.push_back(show(rank));
  return fmt::format("From step {} {}, a step took {} in place of {} ({}). {}", show(slowdown.step),
                     slowdown.last_step.known() ? "to " + show(slowdown.last_step) : "on",
                     show(slowdown.step_s), show(slowdown.before_s), show(slowdown.change),
                     ranks.empty()       ? "No rank is seen to arrive late."
                     : ranks.size() == 1 ? fmt::format("Rank {} arrives late.", ranks[0])
                                         : fmt::format("Ranks {} arrive late.", some_of(ranks, 8)));
}

std::vector<Line> slowdown_lines(const std::vector<recording::Slowdown>& slowdowns) {
  std::vector<Line> lines;
  for (std::size_t i = 0; i < std::min(slowdowns.size(), kMostSlowdownLines); ++i) {
    const recording::Slowdown& slowdown = slowdowns[i];
    lines.emplace_back("SLOWDOWN", slowdown_words(slowdown));
    if (slowdown.traces.empty()) continue;
    const bool has_finding = slowdown.findings.is_array() && !slowdown.findings.empty();
    lines.emplace_back(
        "traced", fmt::format("{}In the recording's folder, `overlap compare traces {}` says more.",
                              has_finding ? text_at(slowdown.findings[0], "text") + " " : "",
                              shell_word(slowdown.traces)));
  }
  if (slowdowns.size() > kMostSlowdownLines) {
    lines.emplace_back("SLOWDOWN", fmt::format("There are {} more, which --json lists.",
                                               slowdowns.size() - kMostSlowdownLines));
  }
  return lines;
}

}  // namespace

void add_hang_and_slowdowns(Report& report, const results::Launch& launch) {
  const auto [hang, dumps] = read<hangs::HangAnalysis>(*launch.document);
  const std::vector<Line> slow =
      slowdown_lines(read<recording::StepHistory>(*launch.document).slowdowns);
  const bool has_traces = !launch.cases->empty();
  if (!has_traces && dumps) {
    report.title =
        fmt::format("overlap {}: the Flight Recorder dumps of {} of {}", launch.command,
                    show(dumps->ranks), plural(std::llround(dumps->world_size.or_else(0)), "rank"));
  }
  if (hang) {
    std::vector<Line> lines;
    for (const hangs::HangDetail& detail : hang->details)
      lines.emplace_back(detail.topic, detail.text);
    lines.insert(lines.end(), slow.begin(), slow.end());
    report.answer.insert(report.answer.begin(), report.headline);
    if (has_traces)
      report.sections.insert(report.sections.begin(),
                             {.title = "Before the hang", .lines = report.answer, .brief_rows = 0});
    report.headline = hang->headline;
    report.answer = lines;
  } else if (!slow.empty()) {
    if (has_traces) report.answer.insert(report.answer.begin(), report.headline);
    report.headline = "The job became slower while it ran.";
    report.answer.insert(report.answer.begin(), slow.begin(), slow.end());
  } else if (dumps && !has_traces && dumps->ranks > 0) {
    report.headline = "Nothing is stuck: no rank in these dumps waits for another.";
  }
}

}  // namespace overlap::reports
