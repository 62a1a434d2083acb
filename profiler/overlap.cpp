#include "profiler/overlap.h"

#include "profiler/conditions.h"
#include "support/units.h"

namespace overlap::profiler {

std::int64_t run_and_check(Executable& executable, Repeats repeats) {
  const Phase phase(executable.rig(), "checking the results");
  executable.reset();
  executable.run_untimed(repeats);
  return std::llround(sum_over_ranks(executable.rig().job, executable.count_wrong(repeats)));
}

std::optional<std::string> starvation_notice(std::optional<double> cpu_share) {
  if (!cpu_share || *cpu_share >= 0.8) return std::nullopt;
  return fmt::format(
      "compute had its cores for only {} of its time alone. Something else is running, or ranks "
      "share cores, so the overlap figures are not to be trusted.",
      format_share(cpu_share));
}

OverlapResult measure_overlap(Executable& executable, const results::OverlapSubject& subject,
                              const OverlapOptions& options, const OnRound& on_round) {
  Rig& rig = executable.rig();
  results::OverlapMeasurement measured;
  measured.wrong = run_and_check(executable, kCommAlone) + run_and_check(executable, kComputeAlone);
  executable.capture_graphs();
  {
    const Phase phase(rig, "warming up");
    for (int i = 0; i < options.warmup; ++i) executable.run_timed(kBoth);
  }
  MeasuredRounds rounds = measure_rounds(executable, options.stopping, on_round);
  const Json conditions = conditions_under_load(executable, kBoth);
  const std::string& one_queue = rig.device.info().one_queue;
  measured.ends_apart = first_text(rig.job, one_queue).empty();
  if (measured.ends_apart) {
    const Phase phase(rig, "timing under load");
    const Timing alone{median(rounds.slowest.compute), median(rounds.slowest.comm)};
    measured.comm_under_load_s = time_under_load(executable, StreamId::comm, alone);
    measured.compute_under_load_s = time_under_load(executable, StreamId::compute, alone);
  }
  {
    // What all those iterations left, then a fresh run in which the gate makes the streams meet.
    const Phase phase(rig, "checking the results");
    const std::int64_t left = executable.count_wrong();
    executable.reset();
    executable.run_timed(kBoth);
    measured.wrong += std::llround(sum_over_ranks(rig.job, left + executable.count_wrong()));
  }

  OverlapResult result{.wrong = measured.wrong};
  if (const auto notice = starvation_notice(rounds.cpu_share)) result.notices.push_back(*notice);
  if (!measured.ends_apart) {
    result.notices.push_back(
        one_queue +
        " puts all streams in one queue, where one's end cannot be timed apart from the other's. "
        "The figures that need that are left out.");
  }
  Json traced{{"timeline_overlap", nullptr}, {"tracing_overhead", nullptr}};
  if (options.active > 0) {
    if (rig.stream(StreamId::compute).replays()) {
      result.notices.emplace_back(
          "the times are those of graphs. The trace is of the same ops launched one by one, so "
          "that its slices can be told apart.");
    }
    executable.drop_graphs();
    result.trace = record_trace(executable, options.active);
    if (!result.trace->caveat.empty()) result.notices.push_back(result.trace->caveat + ".");
    std::vector<std::optional<double>> overlaps;
    traced = trace_figures(rig.job, *result.trace, overlaps);
    for (std::size_t rank = 0; rank < overlaps.size(); ++rank)
      rounds.ranks[rank].timeline_overlap = overlaps[rank];
    const Overhead overhead = measure_tracing_overhead(
        executable, options.stopping.rounds ? 0 : options.stopping.seconds / 4);
    traced["tracing_overhead"] = overhead.share;
    traced["tracing_overhead_interval"] = {overhead.interval.low, overhead.interval.high};
  }
  if (rig.job.rank != 0) return result;
  measured.slowest = std::move(rounds.slowest);
  measured.ranks = std::move(rounds.ranks);
  result.figures = results::overlap_case(subject, measured);
  result.figures.update(traced);
  result.figures["peak_bytes"] = reserved_bytes(executable.program(), rig.device.info());
  result.figures["cpu_share"] = or_null(rounds.cpu_share);
  result.figures["conditions"] = conditions;
  return result;
}

}  // namespace overlap::profiler
