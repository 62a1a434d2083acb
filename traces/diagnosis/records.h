#pragma once

#include "support/record.h"
#include "traces/diagnosis/step_timeline.h"

/// The diagnosis, as the Results document holds it.
namespace overlap::traces {

OVERLAP_ENUM(Cause, other, straggler, stage_imbalance, uneven_arrival, pipeline_wait,
             exposed_communication, interference, host_bound, copies, pause, compute)

/// docs/diagnosis.md says which causes have which.
OVERLAP_ENUM(FindingReason, unknown, compute, more_work, copies, host, input, allocator,
             garbage_collection, optimizer, cpu_work, launches, synchronisation, one_bucket,
             small_messages, every_micro_batch, after_backward, bandwidth, profiler_start)

/// A gain under this share of the step is not worth acting on, and within a replay's error.
inline constexpr double kLeastGain = 0.01;

/// A share of a finding's gain, or a kernel's time.
struct NamedTime {
  std::string name;
  Nanoseconds time_ns;
  OVERLAP_KEYS(name, time_ns)
};

/// The op or annotation that loses the most of a finding's time.
struct Location {
  std::string name;
  Text source;  ///< file:line, where the trace has Python's stacks
  Nanoseconds time_ns;
  Text function;  ///< the one that is defined on that line
  OVERLAP_KEYS(name, source, time_ns, function)
};

struct Finding {
  Cause cause{};
  Nanoseconds gain_ns;  ///< off the usual step, with this cause alone removed. 0 for a pause
  std::string text;
  Nullable<Location> where;
  Text advice, change, caveat;  ///< `change` is the line or flag to apply
  std::optional<Count> rank;
  std::optional<std::string> group;
  std::optional<FindingReason> reason;
  std::optional<std::string> step;  ///< of a pause
  std::optional<std::vector<NamedTime>> phases, kernels;
  std::optional<std::string> file;  ///< its job's first, where there are several jobs
  /// What `change` gains, where it was replayed, and the `--what-if` that stands for it.
  std::optional<Nanoseconds> expected_gain_ns;
  std::optional<std::string> what_if;
  OVERLAP_KEYS(cause, gain_ns, text, where, advice, change, caveat, rank, group, reason, step,
               phases, kernels, file, expected_gain_ns, what_if)
};

/// The name of the entries that sum what is too short to list.
inline constexpr const char* kOtherNames = "others";

/// All of the critical path's time under one name.
struct PathEntry {
  std::string category;  ///< compute, transfer, copy, host or not_recorded
  std::string name;
  Nanoseconds time_ns;
  Text source;
  std::optional<FindingReason> reason;  ///< of the host's time
  std::optional<std::string> group;     ///< of a transfer
  OVERLAP_KEYS(category, name, time_ns, source, reason, group)
};

/// One job. Times are a step's.
struct ReplayedJob {
  std::string file;
  Count ranks, world_size;
  Count steps;      ///< 0 where the trace marks none, and all of it stands as one
  Text usual_step;  ///< the trace's name for the median step
  Nanoseconds usual_step_ns;
  Nanoseconds recorded_step_ns, replayed_step_ns;  ///< means over all steps and ranks
  Share unrecorded_share;  ///< of the time, where kernels seem to be missing from the trace
  /// What was taken out of the usual step as the profiler's own. Known with an untraced step.
  Nanoseconds profiler_ns;
  std::vector<Nanoseconds> steps_ns;
  Nanoseconds compute_ns;                ///< the median rank's
  std::vector<NamedTime> kernels;        ///< likewise
  std::vector<PathEntry> critical_path;  ///< longest first; they add up to `usual_step_ns`
  OVERLAP_KEYS(file, ranks, world_size, steps, usual_step, usual_step_ns, recorded_step_ns,
               replayed_step_ns, unrecorded_share, profiler_ns, steps_ns, compute_ns, kernels,
               critical_path)

  /// Earlier releases wrote only the mean.
  double step_ns() const { return usual_step_ns.or_else(recorded_step_ns); }
};

/// Times are means over the steps that hold no pause.
struct WhatIf {
  Number comm_scale;
  std::vector<std::string> settings;  ///< as KEY=VALUE
  Nanoseconds recorded_step_ns, replayed_step_ns;
  Nanoseconds step_ns;  ///< where it is not known, the caveat says why
  Text caveat;
  OVERLAP_KEYS(comm_scale, settings, recorded_step_ns, replayed_step_ns, step_ns, caveat)
};

/// The collective that costs a job most, and the GEMMs beside it, for `run` to measure.
struct Window {
  std::string file, collective;
  Bytes bytes;
  Text dtype;
  Count group_size, calls;
  Nanoseconds cost_ns;  ///< a step: exposed net of waiting, and what compute lost beside it
  Count m, n, k, gemms;
  Text gemm_dtype;
  bool gemms_beside = false;  ///< otherwise they are the trace's costliest
  Text costlier;              ///< a collective that costs more, and that `run` does not have
  OVERLAP_KEYS(file, collective, bytes, dtype, group_size, calls, cost_ns, m, n, k, gemms,
               gemm_dtype, gemms_beside, costlier)
};

struct Diagnosis {
  std::vector<Finding> findings;              ///< largest first
  std::vector<ReplayedJob> replays;           ///< the job with the most ranks first
  std::vector<PathEntry> critical_path;       ///< of that job
  std::optional<WhatIf> what_if;              ///< likewise
  Nullable<Window> window;                    ///< likewise
  std::optional<StepTimeline> step_timeline;  ///< likewise
  Text next_command;
  OVERLAP_KEYS(findings, replays, critical_path, what_if, window, step_timeline, next_command)
};

}  // namespace overlap::traces
