#include "profiler/step.h"

#include <algorithm>
#include <cmath>

#include "profiler/conditions.h"
#include "profiler/fused_attention.h"
#include "results/step_case.h"
#include "support/text.h"

namespace overlap::profiler {
namespace {

double mean_loss(Executable& executable) {
  Job& job = executable.rig().job;
  return sum_over_ranks(job, executable.read(executable.program().view("loss"))[0]) / job.size;
}

/// Each collective with the most that any rank spent in it. One rank may leave it long before
/// another, and the step waits for the last.
Json slowest_calls(Job& job, const Program& step, const results::OpSpans& spans) {
  Json calls = results::collective_calls(step, spans);
  for (const char* key : {"time_s", "exposed_s"}) {
    std::vector<double> seconds;
    for (const Json& call : calls) seconds.push_back(call[key]);
    job.max(seconds);
    for (std::size_t i = 0; i < seconds.size(); ++i) calls[i][key] = seconds[i];
  }
  return calls;
}

}  // namespace

std::vector<double> train(Executable& executable, int steps) {
  std::vector<double> losses(steps);
  for (double& loss : losses) {
    executable.run_untimed();
    loss = mean_loss(executable);
  }
  return losses;
}

StepResult measure_step(Rig& rig, Program program, std::int64_t tokens, const StepOptions& options,
                        const std::function<void(const std::string&)>& on_progress) {
  Job& job = rig.job;
  const std::int64_t used_before = rig.device.used_bytes();
  Executable executable(rig, std::move(program));
  const Program& step = executable.program();
  const Phase phase(rig, "training");
  std::vector<double> losses = train(executable, options.warmup);
  std::vector<double> times;
  for (int i = 0; i < options.steps; ++i) {
    on_progress(fmt::format("step {} of {}", i + 1, options.steps));
    times.push_back(slowest_rank(job, executable.run_timed(kBoth)).both_s());
    losses.push_back(mean_loss(executable));
  }
  const std::int64_t used = rig.device.used_bytes();
  const Json conditions = conditions_under_load(executable, kBoth);

  StepResult result{.finite = std::all_of(losses.begin(), losses.end(),
                                          [](double loss) { return std::isfinite(loss); })};
  Json three_way = Json::object();
  const bool communicates = std::any_of(step.ops.begin(), step.ops.end(),
                                        [](const Op& op) { return op.communication(); });
  std::vector<results::RankRounds> ranks;
  if (communicates && options.three_way) {
    // Either side alone works on stale data, so this comes after the losses have been read.
    Stopping stopping = options.stopping;
    stopping.least = std::max(stopping.least, options.steps);
    MeasuredRounds rounds =
        measure_rounds(executable, stopping, [&](int done) { on_progress(plural(done, "round")); });
    if (const auto notice = starvation_notice(rounds.cpu_share)) result.notices.push_back(*notice);
    // A step's streams wait for each other.
    three_way = results::overlap_figures(rounds.slowest, /*ends_apart=*/false);
    times = rounds.slowest.both;
    ranks = std::move(rounds.ranks);
  }
  if (options.active > 0) {
    on_progress("tracing");
    result.trace = record_trace(executable, options.active);
    if (!result.trace->caveat.empty()) result.notices.push_back(result.trace->caveat + ".");
    std::vector<std::optional<double>> overlaps;
    three_way.update(trace_figures(job, *result.trace, overlaps));
    for (std::size_t rank = 0; rank < ranks.size(); ++rank)
      ranks[rank].timeline_overlap = overlaps[rank];
  }
  const bool timed = result.trace && result.trace->complete;
  if (timed && communicates)
    three_way["buckets"] = slowest_calls(job, step, result.trace->op_spans);
  if (job.rank != 0) return result;

  Json& figures = result.figures = results::step_figures(
      step, timed ? result.trace->op_spans : results::OpSpans{}, median(times), tokens, job.size);
  figures["step_interval"] = nullptr;
  if (std::ssize(times) >= kFewestRoundsForInterval) {
    const Interval interval = bootstrap_medians({times}, [](auto medians) { return medians[0]; });
    figures["step_interval"] = {interval.low, interval.high};
  }
  figures["step_samples_s"] = times;
  figures["losses"] = losses;
  figures.update(results::memory_figures(step, workspace_bytes(step, rig.device.info())));
  figures["memory"]["device_bytes"] = used;
  figures["memory"]["device_growth_bytes"] = used - used_before;
  figures["conditions"] = conditions;
  const bool fused = std::any_of(step.ops.begin(), step.ops.end(),
                                 [&](const Op& op) { return takes_whole(rig, op); });
  figures["attention_method"] = fused ? rig.device.info().fused_attention : "GEMMs and a softmax";
  figures.update(three_way);
  if (!ranks.empty()) figures.update(results::rank_figures(ranks));
  return result;
}

}  // namespace overlap::profiler
