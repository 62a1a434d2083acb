#include "traces/diagnosis/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "support/input_files.h"
#include "support/text.h"
#include "support/units.h"
#include "traces/diagnosis/exposure.h"
#include "traces/diagnosis/lateness.h"
#include "traces/diagnosis/window.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kMostDiagnosedJobs = 32;
/// Healthy ranks differ a little, and some rank always comes last.
constexpr double kLeastGainFromWaiting = 0.03;
constexpr double kLargestTrustedError = 0.03;

void add_caveat(Text& caveat, const std::string& more) {
  if (!more.empty()) caveat += (caveat.empty() ? "" : " ") + more;
}

Finding interference(const JobView& job) {
  const double gain = job.gain_of({.no_interference = true});
  return {Cause::interference, gain,
          fmt::format("Compute runs slower beside communication: {}.", job.of_each_step(gain)),
          "Give the collective fewer processors (NCCL_MAX_CTAS). `overlap tune --from-trace` "
          "searches such settings.",
          "Only kernels that also ran alone are counted, so it may be more."};
}

/// What a late rank's host costs is that straggler's, and is not counted again.
Finding host_bound(const JobView& job, const std::optional<Stragglers>& stragglers) {
  Supposition before;
  if (stragglers && stragglers->for_their_host) before.not_awaited = stragglers->ranks;
  Finding finding{Cause::host_bound,
                  job.gain_of({.instant_host = true, .not_awaited = before.not_awaited}, before)};
  IdleTimes idle;
  for (std::size_t rank = 0; rank < job.loads.size(); ++rank) {
    if (!before.not_awaited.empty() && before.not_awaited[rank]) continue;
    idle.input += job.loads[rank].idle.input;
    idle.sync += job.loads[rank].idle.sync;
    idle.launch += job.loads[rank].idle.launch;
  }
  const auto say = [&](const char* reason, const char* text, const char* advice) {
    finding.reason = reason;
    finding.text = fmt::format("{}: {}.", text, job.of_each_step(finding.gain_ns));
    finding.advice = advice;
  };
  if (!job.ranks[0]->graph.has_launches) {
    say("unknown", "The GPU is idle, with nothing queued", "Record the host too, to see why.");
    finding.caveat = "No launches were recorded.";
  } else if (idle.input >= std::max(idle.sync, idle.launch)) {
    say("input", "The GPU waits for the host, mostly while that fetches input",
        "Use more data loader workers, prefetching and pinned memory, or faster storage.");
  } else if (idle.sync > idle.launch) {
    say("synchronisation", "The GPU waits for the host, mostly after that has synchronised with it",
        "Take .item(), .cpu(), printing and blocking copies out of the step. "
        "torch.cuda.set_sync_debug_mode finds them.");
  } else {
    say("launches", "The GPU waits for the host to launch its kernels",
        "Use CUDA graphs, torch.compile, a fused optimizer or a larger batch.");
    finding.caveat =
        "Profiling slows the host, so hold this step's time against an unprofiled one.";
  }
  return finding;
}

/// For a finding, which a script may read without the document's warnings.
std::string replay_caveat(const JobView& job) {
  if (job.unrecorded_share > 0)
    return "Kernels seem to be missing from the trace, so this is rough.";
  if (!(std::abs(mean(job.replayed) / job.recorded_step - 1) > kLargestTrustedError)) return {};
  return "The trace has waits that overlap does not understand, so this is rough.";
}

std::string missing_ranks_warning(const JobView& job) {
  const bool communicates = std::ranges::any_of(
      job.ranks, [](const RankRecord* rank) { return !rank->calls.calls.empty(); });
  std::string missing = communicates ? job.missing_ranks() : "";
  if (missing.empty()) return {};
  missing.replace(0, 1, lowercase(missing.substr(0, 1)));
  return missing +
         ", so waiting for other ranks counts as communication, and a late rank may go unseen.";
}

std::vector<Finding> findings_in(const JobView& job, std::optional<std::size_t> hint) {
  std::vector<Finding> findings = exposed_communication(job);
  std::optional<Stragglers> stragglers;
  if (job.ranks.size() > 1) {
    stragglers = find_stragglers(job, hint);
    if (stragglers && stragglers->finding.gain_ns < kLeastGainFromWaiting * job.recorded_step)
      stragglers.reset();
    Finding waiting = stragglers ? stragglers->finding : uneven_arrival(job);
    if (job.has_steps() && job.loads[0].steps == 1)
      add_caveat(waiting.caveat, "One step cannot show whether this lasts.");
    if (waiting.gain_ns >= kLeastGainFromWaiting * job.recorded_step) findings.push_back(waiting);
    findings.push_back(pipeline_waits(job));
  }
  findings.push_back(interference(job));
  // Missing kernels look like a host that launches nothing.
  if (job.unrecorded_share == 0) findings.push_back(host_bound(job, stragglers));
  std::erase_if(findings, [&](const Finding& finding) {
    return !(finding.gain_ns > kLeastGain * job.recorded_step);
  });
  for (Finding& finding : findings) add_caveat(finding.caveat, replay_caveat(job));
  return findings;
}

ReplayedJob summary_of(const JobView& job) {
  ReplayedJob summary{.file = job.ranks[0]->file,
                      .ranks = job.ranks.size(),
                      .world_size = job.ranks[0]->world_size,
                      .steps = job.has_steps() ? job.loads[0].steps : 0,
                      .recorded_step_ns = std::round(job.recorded_step),
                      .replayed_step_ns = std::round(mean(job.replayed)),
                      .unrecorded_share = job.unrecorded_share > 0 ? job.unrecorded_share : NAN};
  std::vector<std::size_t> by_compute(job.ranks.size());
  for (std::size_t i = 0; i < by_compute.size(); ++i) by_compute[i] = i;
  std::ranges::stable_sort(by_compute, {}, [&](std::size_t i) { return job.loads[i].compute; });
  const std::size_t middle = by_compute[(by_compute.size() - 1) / 2];
  for (const auto& [start, end] : recorded_steps(job.ranks[middle]->graph))
    summary.steps_ns.emplace_back(std::round(end - start));
  summary.compute_ns = std::round(job.loads[middle].compute);
  for (const auto& [name, time] : job.ranks[middle]->kernels)
    summary.kernels.push_back({name, std::round(time / job.loads[middle].steps)});
  return summary;
}

WhatIf what_if(const JobView& job, double scale) {
  WhatIf answer{
      scale, std::round(job.recorded_step), std::round(mean(job.replayed)),
      std::round(job.step_if({.transfer = [&](std::size_t, const Node&) { return scale; }}))};
  if (const std::string missing = job.missing_ranks(); !missing.empty())
    answer.caveat = missing + ", so waiting for others is scaled too, which overstates the change.";
  add_caveat(answer.caveat, replay_caveat(job));
  return answer;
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
      "replayed unchanged, the job's time is off by {}. The trace has waits that overlap does not "
      "understand, so gains are rough, and a cause may be missed.",
      format_change(error));
}

Diagnosis diagnose(std::vector<JobToDiagnose> jobs, std::optional<double> comm_scale,
                   std::vector<std::string>& warnings) {
  std::ranges::stable_sort(jobs, {},
                           [](const JobToDiagnose& job) { return -std::ssize(job.ranks); });
  if (jobs.size() > kMostDiagnosedJobs) {
    warnings.push_back(
        fmt::format("these are {} separate recordings, and only the first {} are diagnosed.",
                    jobs.size(), kMostDiagnosedJobs));
    jobs.resize(kMostDiagnosedJobs);
  }
  Diagnosis diagnosis;
  std::map<std::string, std::vector<std::string>> jobs_by_warning;
  for (const JobToDiagnose& next : jobs) {
    const JobView job(next.ranks);
    for (Finding& finding : findings_in(job, next.straggler)) {
      if (jobs.size() > 1) finding.file = next.ranks[0]->file;
      diagnosis.findings.push_back(std::move(finding));
    }
    diagnosis.replays.push_back(summary_of(job));
    for (const std::string& text :
         {replay_warning(diagnosis.replays.back()), missing_ranks_warning(job)}) {
      if (!text.empty()) jobs_by_warning[text].push_back(printable(next.ranks[0]->file));
    }
    if (&next != jobs.data()) continue;
    if (comm_scale) diagnosis.what_if = what_if(job, *comm_scale);
    diagnosis.window = costliest_window(job);
  }
  for (const auto& [text, files] : jobs_by_warning)
    warnings.push_back(jobs.size() == 1 ? text : fmt::format("in {}: {}", some_of(files, 2), text));
  std::ranges::stable_sort(diagnosis.findings, {},
                           [](const Finding& found) { return -found.gain_ns; });
  return diagnosis;
}

}  // namespace overlap::traces
