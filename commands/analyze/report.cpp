#include "commands/analyze/details.h"

#include <algorithm>
#include <map>
#include <memory>

#include "commands/analyze/watch.h"
#include "reports/formats/step_chart.h"
#include "reports/words/findings.h"
#include "support/encoding.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using traces::TraceCase;

/// A rank where that tells the traces apart, and otherwise the part of the path that differs.
std::vector<AnalyzedRank> labelled_ranks(const std::vector<TraceCase>& cases) {
  std::map<std::string, int> traces_of_rank;
  std::string common = cases.empty() ? "" : cases[0].file;
  for (const TraceCase& found : cases) {
    ++traces_of_rank[show(found.rank)];
    common.erase(std::ranges::mismatch(common, found.file).in1, common.end());
  }
  const std::size_t folder = common.rfind('/') + 1;
  std::vector<AnalyzedRank> ranks;
  for (const TraceCase& found : cases) {
    std::string label = found.rank.known() ? show(found.rank) : "?";
    if (!found.rank.known() || traces_of_rank[label] > 1) label += " " + found.file.substr(folder);
    ranks.push_back({&found, label});
  }
  return ranks;
}

Report analysis_answer(const traces::Analysis& analysis, bool any_work) {
  if (analysis.cases.empty()) return {"No trace could be read."};
  if (!analysis.nothing_to_analyze.empty()) return {analysis.nothing_to_analyze};
  if (!any_work) return {"No device work that overlap knows: there is nothing to measure."};
  const traces::Overall all =
      analysis.overall ? *analysis.overall : traces::overall_of(analysis.cases);
  const std::string uncertainty =
      all.doubtful_ns > 0
          ? fmt::format(", but {} of unknown kernels may be communication: see --comm-pattern.",
                        show(all.doubtful_ns))
          : "";
  if (!all.timeline_overlap.known())
    return {uncertainty.empty()
                ? "No communication kernel ran: there is no overlap to measure. Record whole steps "
                  "of a job on several GPUs, or name its own kernels with --comm-pattern."
                : "No kernel that overlap knows as communication ran" + uncertainty};
  Report report{
      format_share(all.timeline_overlap, 1) + " of communication is overlapped with compute" +
          (uncertainty.empty() ? "." : uncertainty),
      {fmt::format("{}{} is exposed in the whole trace, {} of its time.",
                   all.files > 1 ? fmt::format("Per rank, over {} ranks, ", show(all.files)) : "",
                   show(all.exposed_ns), format_share(all.exposed_share, 1))}};
  if (all.net_overlap.known()) {
    report.answer.emplace_back(
        all.net_overlap > 0
            ? fmt::format("Counting the compute that it slows, {} is hidden.",
                          format_share(all.net_overlap, 1))
            : "Compute is measured to lose more time beside it than is overlapped.");
  }
  if (analysis.replays.empty() && analysis.jobs.size() == 1 && analysis.jobs[0].straggler.known())
    report.answer.emplace_back(
        fmt::format("The other ranks wait for rank {}.", show(analysis.jobs[0].straggler)));
  return report;
}

Section ranks_section(const std::vector<AnalyzedRank>& ranks) {
  Table table{{left("rank"), right("kernels"), right("comm"), right("compute"), right("overlapped"),
               right("exposed"), right("idle"), right("span"), right("overlap"), left("")}};
  BarChart chart{"Each rank's time",
                 "rank",
                 "time",
                 "ms",
                 {"compute alone", "exposed communication", "overlapped", "copies", "idle"}};
  for (const AnalyzedRank& rank : ranks) {
    const TraceCase& f = *rank.found;
    auto& row = table.rows.emplace_back(std::vector{rank.label, show(f.kernels)});
    for (const Nanoseconds time :
         {f.comm_ns, f.compute_ns, f.overlap_ns, f.exposed_ns, f.idle_ns, f.span_ns})
      row.push_back(f.has_work() ? show(time) : "n/a");
    row.push_back(format_share(f.timeline_overlap, 1));
    if (!f.has_work()) {
      row.emplace_back(f.device_work == "none" ? "no device work" : shortened(f.device_work, 40));
      continue;
    }
    if (!f.timeline_overlap.known()) {
      row.emplace_back("no communication");
    } else if (f.devices.size() > 1) {
      row.push_back(fmt::format("sums over {} devices", f.devices.size()));
    }
    const double copies = std::max(0.0, f.span_ns - f.idle_ns - f.compute_ns - f.exposed_ns);
    chart.bars.push_back({rank.label,
                          {(f.compute_ns - f.overlap_ns) / 1e6, f.exposed_ns / 1e6,
                           f.overlap_ns / 1e6, copies / 1e6, f.idle_ns / 1e6}});
  }
  return {"Ranks", {chart}, table};
}

Section usual_step_section(const traces::Diagnosis& diagnosis) {
  if (!diagnosis.step_timeline || diagnosis.replays.empty()) return {};
  const traces::ReplayedJob& job = diagnosis.replays[0];
  StepChart chart{*diagnosis.step_timeline};
  for (const traces::Finding& finding : diagnosis.findings) {
    if (finding.file.value_or(job.file) == job.file) chart.findings.push_back(finding.text);
  }
  std::string title = job.steps > 0 ? "Timeline of the usual step, " + chart.timeline.step
                                    : "Timeline of the recording";
  if (diagnosis.replays.size() > 1) title += ", of the job of " + job.file;
  return {.title = title, .step_chart = std::make_shared<StepChart>(std::move(chart))};
}

/// For the Results of earlier releases, which have no `step_timeline`.
Section analyzed_timeline_section(const std::vector<AnalyzedRank>& ranks) {
  TimelineChart chart;
  std::optional<long double> origin_ns;
  for (const AnalyzedRank& rank : ranks) {
    const auto& sample = rank.found->timeline;
    if (!sample) continue;
    TimelineChart::Track track = timeline_track(*sample, "rank " + rank.label, origin_ns);
    if (chart.tracks.empty())
      chart.title = sample->step.empty() ? "The whole trace" : std::string(sample->step);
    // Another recording would squeeze this one into a line.
    if (chart.tracks.empty() || std::abs(track.start_s) < chart.tracks[0].span_s)
      chart.tracks.push_back(std::move(track));
  }
  if (chart.tracks.size() < ranks.size())
    chart.title += fmt::format(", in {} of the {} ranks", chart.tracks.size(), ranks.size());
  return {"Timeline", {chart}};
}

Section job_section(traces::JobWaits job, bool name_folder) {
  Section section{.title = "Across ranks", .brief_rows = 16};
  if (name_folder && !job.ranks.empty()) section.title += ", beside " + job.ranks[0].file;
  if (!(job.matched > 0)) {
    section.lines = {
        "No collective could be matched. Are these traces from the same steps of one job?"};
    return section;
  }
  BarChart chart{"Time in matched collectives", "rank", "time", "ms", {"transferring", "waiting"}};
  BarChart caused{"How long each rank made the others wait, summed over them",
                  "rank",
                  "time",
                  "ms",
                  {"waiting"}};
  for (const traces::MatchedRank& rank : job.ranks) {
    caused.bars.push_back({show(rank.rank), {rank.caused_waiting_ns / 1e6}});
    chart.bars.push_back({show(rank.rank), {rank.transfer_ns / 1e6, rank.waiting_ns / 1e6}});
  }
  section.charts.emplace_back(std::move(chart));
  if (job.ranks.size() > 2) section.charts.emplace_back(std::move(caused));
  std::ranges::stable_sort(job.ranks, {},
                           [](auto& rank) { return -rank.caused_waiting_ns.or_else(0); });
  section.table.columns = {
      left("rank"),          left("host"),       right("matched"),          right("waiting"),
      right("transferring"), right("came last"), right("made others wait"), right("clock moved")};
  for (const traces::MatchedRank& rank : job.ranks) {
    section.table.rows.push_back({show(rank.rank), shortened(rank.host, 40), show(rank.matched),
                                  show(rank.waiting_ns), show(rank.transfer_ns),
                                  show(rank.times_last), show(rank.caused_waiting_ns),
                                  show(rank.clock_offset_ns)});
  }
  section.lines.emplace_back(fmt::format(
      "{} Collectives matched: {}. Calls without a partner: {}.",
      job.straggler.known() ? fmt::format("The others wait for rank {}.", show(job.straggler))
                            : "No one rank stands out as late.",
      show(job.matched), show(job.unmatched_calls)));
  if (job.world_size > job.ranks.size())
    section.lines.emplace_back(
        fmt::format("These are {} of {} ranks. Waiting for the others counts as transferring.",
                    job.ranks.size(), show(job.world_size)));
  if (!job.groups_known)
    section.lines.emplace_back(
        "The traces name no process groups, so calls were matched by ending together.");
  return section;
}

Report report_analysis(const results::Launch& launch, const Options& options) {
  Report report = report_traces(launch, options);
  add_hang_and_slowdowns(report, launch);
  return report;
}

const bool kAnalyzeReport = reporters().add("analyze", {report_analysis});

}  // namespace

Report report_traces(const results::Launch& launch, const Options& options) {
  const auto analysis = read<traces::Analysis>(*launch.document);
  const std::vector<AnalyzedRank> ranks = labelled_ranks(analysis.cases);
  std::vector<AnalyzedRank> working;
  std::ranges::copy_if(ranks, std::back_inserter(working),
                       [](auto& rank) { return rank.found->has_work(); });
  Report report = analysis_answer(analysis, !working.empty());
  report.title = "Overlap in " + plural(ranks.size(), "trace");
  report.sections = {
      analysis.step_timeline ? usual_step_section(analysis) : analyzed_timeline_section(working),
      ranks_section(ranks),
      steps_section(working),
      parts_section(working, "Process groups", "group", &TraceCase::groups),
      parts_section(working, "Phases", "phase", &TraceCase::phases),
      idle_section(working),
      collectives_section(working, options.unit),
      exposed_calls_section(working),
      slowdown_section(working)};
  for (const traces::JobWaits& job : analysis.jobs)
    report.sections.push_back(job_section(job, analysis.jobs.size() > 1));
  // Uncertainty about what counts as communication comes before all that follows from it.
  add_diagnosis(report, analysis, analysis.overall && analysis.overall->doubtful_ns > 0,
                !analysis.overall || analysis.overall->timeline_overlap.known());
  if (!analysis.merged.empty()) {
    report.sections.push_back(
        {.lines = {"The merged trace is " + analysis.merged,
                   "It has the events' times, names and sizes. Their other arguments stay in the "
                   "ranks' own files."}});
  }
  return report;
}

TimelineChart::Track timeline_track(const traces::TimelineSample& sample, std::string label,
                                    std::optional<long double>& origin_ns) {
  const long double start_ns = (sample.start_unix_ns.known() ? sample.start_unix_ns.value : 0) +
                               sample.clock_offset_ns.or_else(0);
  if (!origin_ns) origin_ns = start_ns;
  return {std::move(label),
          static_cast<double>(start_ns - *origin_ns) * 1e-9,
          sample.span_ns.or_else(0) * 1e-9,
          {sample.compute_percent.begin(), sample.compute_percent.end()},
          {sample.comm_percent.begin(), sample.comm_percent.end()}};
}

}  // namespace overlap::reports
