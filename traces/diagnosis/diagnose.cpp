#include "traces/diagnosis/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "support/input_files.h"
#include "support/text.h"
#include "support/units.h"
#include "traces/diagnosis/causes.h"
#include "traces/diagnosis/summary.h"
#include "traces/diagnosis/window.h"
#include "traces/diagnosis/wording.h"
#include "traces/replay/profiler_cost.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kMostDiagnosedJobs = 32;
constexpr double kLargestTrustedError = 0.03;

/// For a finding, which a script may read without the document's warnings.
std::string replay_caveat(const ReplayedJob& job) {
  if (job.unrecorded_share.known())
    return "Kernels seem to be missing from the trace, so this is rough.";
  if (replay_warning(job).empty()) return {};
  return "The trace has waits that overlap does not understand, so this is rough.";
}

std::string missing_ranks_warning(const JobModel& job) {
  std::string text = job.missing_ranks;
  if (text.empty()) return {};
  text.replace(0, 1, lowercase(text.substr(0, 1)));
  text += ", so waiting for other ranks counts as communication, and a late rank may go unseen.";
  if (job.unmatched_ranks.empty()) return text;
  return fmt::format(
      "{} Check that the clocks are within 60 s, and that {} has the same steps as the others.",
      text, printable(job.ranks[job.unmatched_ranks.back()]->file));
}

/// Returns the job as it was traced.
ReplayedJob take_out_profiler(const JobRanks& ranks, double untraced_step_ns) {
  const JobModel traced(ranks);
  ReplayedJob summary = summary_of(traced);
  if (const double share = untraced_step_ns / traced.usual_step_ns();
      share < 1 - kLeastShareOfProfiler) {
    remove_profiler_cost(ranks, share, [&](auto& steps) { return traced.mean_usual_step(steps); });
  }
  return summary;
}

/// Largest first, and then the pauses.
LocatedFindings findings_in(JobModel& job, const WhatIfModel& model, const ReplayedJob& summary) {
  const PipelineStages stages = find_stages(job.ranks);
  LocatedFindings found = find_slow_ranks(job, stages);
  std::ranges::move(find_exposed_communication(job, model), std::back_inserter(found));
  std::ranges::move(find_host_and_copies(job), std::back_inserter(found));
  for (LocatedFinding& waiting : find_waiting(job, stages)) {
    // What is left of a slow rank's lateness is no second cause.
    const auto has_its_rank = [&](auto& other) {
      return other.finding.rank == waiting.finding.rank;
    };
    if (!waiting.finding.rank || std::ranges::none_of(found, has_its_rank))
      found.push_back(std::move(waiting));
  }
  std::erase_if(found, [&](auto& each) { return !job.is_notable(each.finding.gain_ns); });
  for (auto& [finding, places] : found) {
    if (summary.steps <= 1 &&
        (finding.cause == Cause::straggler || finding.cause == Cause::uneven_arrival))
      add_sentence(finding.caveat, "One step cannot show whether this lasts.");
    if (finding.cause == Cause::host_bound && finding.reason == FindingReason::launches &&
        !summary.profiler_ns.known()) {
      add_sentence(
          finding.caveat,
          "Profiling slows the CPU. Give the time of a step without it to `overlap analyze "
          "--untraced-step`, which takes that cost out.");
    }
    add_sentence(finding.caveat, replay_caveat(summary));
  }
  std::ranges::stable_sort(found, {}, [](auto& each) { return -each.finding.gain_ns; });
  for (Finding& pause : find_pauses(job)) found.push_back({std::move(pause)});
  return found;
}

}  // namespace

std::string replay_warning(const ReplayedJob& job) {
  if (job.unrecorded_share.known()) {
    return fmt::format(
        "for {} of the time, launched work stood still though nothing recorded ran. Kernels are "
        "missing from the trace, or the GPU was shared. So idle and exposed times may be too high, "
        "and the host's part is not judged.",
        show(job.unrecorded_share));
  }
  const double error = job.replayed_step_ns / job.recorded_step_ns - 1;
  if (!(std::abs(error) > kLargestTrustedError)) return {};
  return fmt::format(
      "replayed unchanged, the job's time is off by {}. Work was not recorded, or the trace has "
      "waits that overlap does not understand. So gains are rough, and a cause may be missed.",
      format_change(error));
}

Diagnosis diagnose(std::vector<JobRanks> jobs, const JobChanges& changes,
                   std::vector<std::string>& warnings, std::optional<double> untraced_step_s) {
  for (JobRanks& job : jobs)
    std::erase_if(job, [](const RankRecord* rank) { return recorded_steps(rank->graph).empty(); });
  std::erase_if(jobs, [](const JobRanks& job) { return job.empty(); });
  std::ranges::stable_sort(jobs, {}, [](const JobRanks& job) { return -std::ssize(job); });
  if (jobs.size() > kMostDiagnosedJobs) {
    warnings.push_back(
        fmt::format("these are {} separate recordings, and only the first {} are diagnosed.",
                    jobs.size(), kMostDiagnosedJobs));
    jobs.resize(kMostDiagnosedJobs);
  }
  Diagnosis diagnosis;
  std::map<std::string, std::vector<std::string>> jobs_by_warning;
  for (const JobRanks& ranks : jobs) {
    std::optional<ReplayedJob> traced;
    if (untraced_step_s && &ranks == jobs.data())
      traced = take_out_profiler(ranks, *untraced_step_s * 1e9);
    JobModel job(ranks);
    ReplayedJob& summary = diagnosis.replays.emplace_back(summary_of(job));
    if (traced) {
      // How well the trace is understood shows only against the times that were recorded.
      summary.recorded_step_ns = traced->recorded_step_ns;
      summary.replayed_step_ns = traced->replayed_step_ns;
      summary.profiler_ns = std::max(0.0, traced->usual_step_ns - summary.usual_step_ns);
    }
    const WhatIfModel model(job);
    const LocatedFindings found = findings_in(job, model, summary);
    for (const LocatedFinding& each : found) {
      diagnosis.findings.push_back(each.finding);
      if (jobs.size() > 1) diagnosis.findings.back().file = summary.file;
    }
    for (const std::string& text : {replay_warning(summary), missing_ranks_warning(job)}) {
      if (!text.empty()) jobs_by_warning[text].push_back(printable(summary.file));
    }
    if (&ranks != jobs.data()) continue;
    diagnosis.critical_path = summary.critical_path;
    if (changes.any()) {
      WhatIf& answer = diagnosis.what_if.emplace(what_if(job, model, changes));
      if (answer.step_ns.known()) add_sentence(answer.caveat, replay_caveat(summary));
    }
    diagnosis.window = costliest_window(job);
    diagnosis.step_timeline = step_timeline_of(job, found);
  }
  for (const auto& [text, files] : jobs_by_warning)
    warnings.push_back(jobs.size() == 1 ? text : fmt::format("in {}: {}", some_of(files, 2), text));
  std::ranges::stable_sort(diagnosis.findings, {},
                           [](const Finding& found) { return -found.gain_ns; });
  return diagnosis;
}

}  // namespace overlap::traces
