#pragma once

#include <string>
#include <vector>

#include "results/document.h"

/// What a predicted step says beyond a measured one.
namespace overlap::results {

/// "compute", "slowdown", "launches", "bubble", "optimizer", or a group's exposed communication.
struct StepPart {
  std::string name;
  Seconds time_s;
  OVERLAP_KEYS(name, time_s)
};

/// What the step would take if one number were `factor` times what is assumed.
struct Sensitivity {
  std::string key;  ///< in the hardware's file or the trainer's
  std::string text;
  Number factor;
  Change change;
  OVERLAP_KEYS(key, text, factor, change)
};

struct NamedSize {
  std::string name;
  Number value;
  OVERLAP_KEYS(name, value)
};

/// What tells whether a step is like those that its trainer was checked on.
struct Traits {
  std::vector<std::string> features;
  std::vector<NamedSize> sizes;
  OVERLAP_KEYS(features, sizes)
};

/// The inputs of a prediction beyond the step itself. The case's `settings` has the rest.
struct PredictedFor {
  Text mode, hardware, trainer, attention;
  Number network_gbps;  ///< where a flag gave it
  OVERLAP_KEYS(mode, hardware, trainer, attention, network_gbps)
};

/// `borderline` is within the error of the predicted memory, on either side of the device's.
OVERLAP_ENUM(MemoryVerdict, fits, borderline, does_not_fit, unknown)

struct Forecast {
  Range<Seconds> step_interval_s;
  Share step_interval_coverage;  ///< of runs from sources that the fit had not seen
  Share difference_error;   ///< how far the difference between two layouts of one job may be off
  Seconds measured_step_s;  ///< of the step that the prediction is calibrated to
  Share mfu;
  Bytes needed_bytes;  ///< `peak_bytes`, the context, NCCL's buffers and the allocator's waste
  Range<Bytes> needed_interval_bytes;
  std::optional<MemoryVerdict> memory_verdict;
  std::vector<StepPart> breakdown;
  std::vector<Sensitivity> sensitivities;  ///< the largest first
  std::optional<Traits> traits;
  std::vector<std::string> unchecked;  ///< the traits that widen the interval
  OVERLAP_KEYS(step_interval_s, step_interval_coverage, difference_error, measured_step_s, mfu,
               needed_bytes, needed_interval_bytes, memory_verdict, breakdown, sensitivities,
               traits, unchecked)
};

/// What it takes to train on so many tokens, with no restarts and no time for saving.
struct TrainingCost {
  Count tokens;
  Number days, gpu_hours, gpu_hour_price, cost;
  OVERLAP_KEYS(tokens, days, gpu_hours, gpu_hour_price, cost)
};

/// How to ask one trainer for a layout. Where it cannot do that, there are no flags.
struct TrainerFlags {
  std::vector<std::string> flags;
  std::vector<std::string> notes;
  std::vector<std::string> config;  ///< lines of Python, for a trainer that is set up in code
  OVERLAP_KEYS(flags, notes, config)
};

/// What a case of `plan` has beyond one of `estimate`.
struct Planned {
  std::vector<std::string> flags, step_flags;
  TrainerFlags megatron, torchtitan;
  OVERLAP_KEYS(flags, step_flags, megatron, torchtitan)
};

struct PlanLaunch {
  Count global_batch;
  Count layouts_searched, layouts_simulated;
  Seconds planning_s;
  /// Where nothing fits: what the smallest layout needs, and a job that would do.
  Bytes least_bytes, memory_bytes;
  Count least_world_size;
  OVERLAP_KEYS(global_batch, layouts_searched, layouts_simulated, planning_s, least_bytes,
               memory_bytes, least_world_size)
};

/// An answer, though it has no cases.
inline bool found_no_layout(const Launch& launch) {
  return launch.complete && launch.cases->empty() &&
         read<PlanLaunch>(*launch.document).global_batch.known();
}

}  // namespace overlap::results
