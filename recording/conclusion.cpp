#include "recording/conclusion.h"

#include <algorithm>
#include <map>

#include "recording/step_times.h"
#include "results/warnings.h"
#include "support/text.h"
#include "traces/analysis/analyze.h"

namespace overlap::recording {
namespace {

/// Beyond this, the profiler's own work is a good part of what the diagnosis sees.
constexpr double kNotableTracingCost = 0.15;

std::string why_no_trace(const std::vector<RankLog>& logs, const HookSettings& settings,
                         const Hooks& hooks) {
  if (logs.empty() && !hooks.error().empty())
    return "our hooks could not start: " + printable(hooks.error());
  if (!hooks.saw_pytorch()) {
    return "no process of the job imported PyTorch with our hooks in it. They need Python 3.9 or "
           "later without -I, -E or -S, the PYTHONPATH that the job was given, and --base-dir on "
           "a disk that its hosts and containers see.";
  }
  if (logs.empty()) {
    return "the job imported PyTorch, but took no steps: no optimizer stepped, and no backward "
           "pass or collective recurred in place of one.";
  }
  if (const auto failed = std::ranges::find_if(logs, [](auto& log) { return !log.error.empty(); });
      failed != logs.end())
    return "an error of ours turned recording off: " + printable(failed->error);
  if (std::ranges::any_of(logs, &RankLog::job_profiles)) {
    return "the job's own profiler was running, and PyTorch has only one. Give its traces to "
           "`overlap analyze`, or raise --skip past its last step.";
  }
  return fmt::format(
      "the job ended before a trace was written. Tracing starts after {}: let the job take more "
      "steps, or lower --skip.",
      plural(std::max(settings.skip, 1), "step"));
}

/// The ranks that traced the same steps. A job's own profiler can delay some ranks' tracing.
std::vector<const RankLog*> traced_together(const std::vector<RankLog>& logs) {
  std::map<std::pair<double, double>, std::vector<const RankLog*>> by_steps;
  for (const RankLog& log : logs) {
    if (!log.trace.empty())
      by_steps[{log.first_traced_step.or_else(0), log.traced_steps.or_else(0)}].push_back(&log);
  }
  if (by_steps.empty()) return {};
  return std::ranges::max_element(by_steps, {}, [](auto& same) { return same.second.size(); })
      ->second;
}

void add_warnings(Json& document, const std::vector<RankLog>& logs, std::size_t traced,
                  const RecordedJob& job) {
  for (const RankLog& log : logs) {
    if (!log.error.empty())
      results::add_warning(document,
                           "an error of ours turned a rank's recording off: " + log.error);
  }
  if (traced < logs.size()) {
    results::add_warning(
        document, fmt::format("only {} of {} traced the same steps, so the others are left out.",
                              traced, plural(logs.size(), "rank")));
  }
  if (logs.size() < job.world_size) {
    results::add_warning(
        document,
        fmt::format(
            "only {} of the job's {} ranks wrote here. Where each host ran its own `overlap "
            "record`, give all of their traces/ folders to `overlap analyze`.",
            logs.size(), show(job.world_size)));
  }
  const auto replays = read<traces::Diagnosis>(document).replays;
  if (replays.empty()) return;
  if (const double traced_s = replays[0].step_ns() * 1e-9;
      !replays[0].profiler_ns.known() &&
      traced_s > (1 + kNotableTracingCost) * job.untraced_step_s) {
    results::add_warning(
        document, fmt::format("a traced step took {}, and one without the profiler {}. Gains refer "
                              "to the traced step, and those on the CPU will be smaller.",
                              format_seconds(traced_s), show(job.untraced_step_s)));
  }
}

}  // namespace

std::optional<std::string> conclude(Json& document, const std::filesystem::path& recording,
                                    const HookSettings& settings, const Hooks& hooks) {
  const std::vector<RankLog> logs = read_rank_logs(recording);
  const std::vector<const RankLog*> traced = traced_together(logs);
  Recording found{{.ranks = logs.size(), .untraced_step_s = untraced_step(logs)}};
  if (!logs.empty()) {
    found.recorded.world_size = logs[0].world_size;
    found.recorded.pytorch = logs[0].pytorch;
    found.recorded.steps_marked_by = logs[0].steps_marked_by;
    if (settings.measure_overlap) found.measured_overlap = measure_overlap(logs);
  }
  traces::Analysis analysis;
  if (!traced.empty()) {
    found.recorded.first_traced_step = traced[0]->first_traced_step;
    found.recorded.traced_steps = traced[0]->traced_steps;
    traces::AnalyzeRequest request{.untraced_step_s = untraced_step_on_gpu(logs)};
    for (const RankLog* log : traced) request.paths.push_back(recording / log->trace.c_str());
    analysis = traces::analyze(request);
  }
  results::put(document, analysis);
  document.emplace(key_of(&traces::Diagnosis::findings), Json::array());
  results::put(document, found);
  if (traced.empty()) return "nothing was traced: " + why_no_trace(logs, settings, hooks);
  add_warnings(document, logs, traced.size(), found.recorded);
  if (!analysis.complete) return "some of the traces could not be read.";
  return std::nullopt;
}

}  // namespace overlap::recording
