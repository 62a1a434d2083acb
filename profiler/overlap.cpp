#include "profiler/overlap.h"

#include "profiler/conditions.h"
#include "profiler/settings.h"
#include "profiler/tracing.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::profiler {

std::string OverlapCase::label() const {
  return fmt::format(
      "{}, {}",
      coupled() ? workloads::coupling_names()[static_cast<int>(coupling)] : collective->name,
      format_bytes(message.count * size_of(message.dtype)));
}

Program OverlapCase::program(const Settings& settings) const {
  const int chunks = std::max(settings.number("chunks"), 1);
  if (coupled())
    return workloads::coupled_gemms(shape, coupling, message.rank, message.ranks, chunks);
  return workloads::gemms_beside(shape, *collective, message,
                                 {settings.text("order") == "comm-first", chunks});
}

results::OverlapSubject OverlapCase::subject(const Settings& settings,
                                             const backends::Device& device) const {
  return {.collective = collective->name,
          .dtype = name_of(message.dtype),
          .count = message.count,
          .bytes = message.count * size_of(message.dtype),
          .group_size = message.ranks,
          .loopback = message.ranks == 1,
          .seq_len = shape.seq_len,
          .d_model = shape.d_model,
          .layers = shape.layers,
          .d_out = shape.d_out ? std::optional<Count>(*shape.d_out) : std::nullopt,
          .gemm_dtype =
              shape.dtype == message.dtype ? std::nullopt : std::optional(name_of(shape.dtype)),
          .gemm_method = device.gemm_method(shape.dtype),
          .settings = describe(settings, device.info().backend),
          .pattern = workloads::coupling_names()[static_cast<int>(coupling)]};
}

collectives::Message message_for(const Group& group, DType dtype, std::int64_t count) {
  return {.dtype = dtype,
          .count = count,
          .rank = group.rank,
          .ranks = group.size,
          .seed = static_cast<std::uint64_t>(group.index) << 32};
}

std::int64_t run_and_check(Executable& executable, Repeats repeats) {
  const Phase phase(executable.rig(), "checking the results");
  executable.reset();
  executable.run_untimed(repeats);
  return std::llround(sum_over_ranks(executable.rig().job, executable.count_wrong(repeats)));
}

MeasuredRounds watch_rounds(Session& session, Executable& executable, const Stopping& stopping,
                            const OnRound& also) {
  MeasuredRounds rounds = measure_rounds(executable, stopping, [&](int done) {
    if (also) also(done);
    session.progress(plural(done, "round"));
  });
  if (rounds.cpu_share && *rounds.cpu_share < 0.8) {
    session.notice(fmt::format(
        "compute had its cores for only {} of its time alone. Something else is running, or ranks "
        "share cores, so the overlap figures are not to be trusted.",
        format_share(rounds.cpu_share)));
  }
  return rounds;
}

results::RunCase measure_overlap(Session& session, Rig& rig, const OverlapCase& item,
                                 const OverlapOptions& options) {
  Executable executable(rig, item.program(rig.settings));
  results::OverlapMeasurement measured{.flops = executable.program().flops()};
  if (item.message.ranks > 1) measured.bus_factor = item.collective->bus_factor(item.message.ranks);
  measured.messages = item.coupling == workloads::Coupling::all_to_all_gemm ? 2 : 1;
  measured.wrong = item.coupled() ? run_and_check(executable, kBoth)
                                  : run_and_check(executable, kCommAlone) +
                                        run_and_check(executable, kComputeAlone);
  executable.capture_graphs();
  std::optional<Executable> in_one_piece;
  if (item.coupled() && rig.settings.number("chunks") > 1) {
    in_one_piece.emplace(rig, item.program({}));
    measured.wrong += run_and_check(*in_one_piece, kBoth);
  }
  {
    const Phase phase(rig, "warming up");
    for (int i = 0; i < options.warmup; ++i) executable.run_timed(kBoth);
  }
  MeasuredRounds rounds = watch_rounds(session, executable, options.stopping, [&](int) {
    if (!in_one_piece) return;
    results::Rounds& whole = measured.in_one_piece;
    whole.compute.push_back(slowest_rank(rig.job, in_one_piece->run_timed(kComputeAlone)).both_s());
    whole.comm.push_back(slowest_rank(rig.job, in_one_piece->run_timed(kCommAlone)).both_s());
    whole.both.push_back(slowest_rank(rig.job, in_one_piece->run_timed(kBoth)).both_s());
  });
  const results::Conditions conditions = conditions_under_load(executable, kBoth);
  const std::string& one_queue = rig.device.info().one_queue;
  measured.ends_apart = first_text(rig.job, one_queue).empty() && !item.coupled();
  if (measured.ends_apart) {
    const Phase phase(rig, "timing under load");
    const Timing alone{median(rounds.slowest.compute), median(rounds.slowest.comm)};
    measured.comm_under_load_s = time_under_load(executable, Side::comm, alone);
    measured.compute_under_load_s = time_under_load(executable, Side::compute, alone);
  }
  {
    // What all those iterations left, then a fresh run in which the gate makes the streams meet.
    const Phase phase(rig, "checking the results");
    const std::int64_t left = executable.count_wrong();
    executable.reset();
    executable.run_timed(kBoth);
    measured.wrong += std::llround(sum_over_ranks(rig.job, left + executable.count_wrong()));
  }

  session.note_wrong(measured.wrong);
  if (!measured.ends_apart && !item.coupled()) {
    session.notice(
        one_queue +
        " puts all streams in one queue, where one's end cannot be timed apart from the other's. "
        "The figures that need that are left out.");
  }
  results::Traced traced;
  std::optional<Overhead> overhead;
  std::vector<std::string> traces;
  if (options.active > 0) {
    if (rig.stream().replays()) {
      session.notice(
          "the times are those of graphs. The trace is of the same ops launched one by one, so "
          "that its slices can be told apart.");
    }
    executable.drop_graphs();
    const Trace trace = record_trace(executable, options.active);
    if (!trace.caveat.empty()) session.notice(trace.caveat + ".");
    traced = trace_figures(rig.job, trace, rounds.ranks);
    overhead = measure_tracing_overhead(executable,
                                        options.stopping.rounds ? 0 : options.stopping.seconds / 4);
    traces = session.write_traces(trace.timeline, item.collective->name);
  }
  if (rig.job.rank != 0) return {};
  measured.slowest = std::move(rounds.slowest);
  measured.ranks = std::move(rounds.ranks);
  results::RunCase result = results::run_case(item.subject(rig.settings, rig.device), measured);
  static_cast<results::Traced&>(result) = traced;
  if (overhead) {
    result.tracing_overhead = overhead->share;
    result.tracing_overhead_interval = overhead->interval;
  }
  result.peak_bytes = reserved_bytes(executable.program(), rig.device.info());
  result.cpu_share = rounds.cpu_share;
  result.conditions = conditions;
  result.traces = std::move(traces);
  return result;
}

}  // namespace overlap::profiler
