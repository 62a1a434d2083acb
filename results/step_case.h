#pragma once

#include <vector>

#include "program/program.h"
#include "results/overlap_case.h"

namespace overlap::results {

/// What tells one training step from another.
struct Trained {
  std::string model, family;
  Count layers, d_model, heads, vocab, parameters;
  std::string dtype;
  Count seq_len, batch_size, accumulate;
  Number dropout;
  std::string optimizer, parallel;
  Count world_size;
  Bytes bucket_bytes, budget_bytes;
  OVERLAP_KEYS(model, family, layers, d_model, heads, vocab, parameters, dtype, seq_len, batch_size,
               accumulate, dropout, optimizer, parallel, world_size, bucket_bytes, budget_bytes)
};

/// A parent's time is that of its own ops and its children's. Recomputation counts as backward.
struct ModuleTime {
  std::string name;
  Seconds forward_s, backward_s;
  OVERLAP_KEYS(name, forward_s, backward_s)
};

struct CallTime {
  std::string name, collective, pass;
  Bytes bytes;
  Seconds time_s, exposed_s;  ///< the second is the part in which nothing computed
  OVERLAP_KEYS(name, collective, pass, bytes, time_s, exposed_s)
};

struct MemorySplit {
  Bytes live_bytes, parameter_bytes, gradient_bytes, optimizer_state_bytes, activation_bytes,
      workspace_bytes, device_bytes, device_growth_bytes;
  OVERLAP_KEYS(live_bytes, parameter_bytes, gradient_bytes, optimizer_state_bytes, activation_bytes,
               workspace_bytes, device_bytes, device_growth_bytes)
};

/// Stages that are recomputed: one call of torch.utils.checkpoint.
struct Stretch {
  std::string first, last;
  Count depth;  ///< above 0 inside another's recomputation
  OVERLAP_KEYS(first, last, depth)
};

/// Of a step that ran.
struct Timed {
  Range<Seconds> step_interval;
  std::vector<Seconds> step_samples_s;
  std::vector<Number> losses;
  Nullable<Conditions> conditions;
  Text attention_method, gemm_method;
  OVERLAP_KEYS(step_interval, step_samples_s, losses, conditions, attention_method, gemm_method)
};

struct ModeError {
  std::string mode;
  Seconds step_s, took_s;
  Change error;
  OVERLAP_KEYS(mode, step_s, took_s, error)
};

struct Validation {
  Seconds step_s;
  Range<Seconds> step_interval;
  Seconds took_s;
  Bytes device_growth_bytes;
  std::vector<ModeError> modes;
  OVERLAP_KEYS(step_s, step_interval, took_s, device_growth_bytes, modes)
};

struct Predicted {
  std::optional<bool> predicted, fits;
  Text mode, hardware, device;
  Bytes memory_bytes;
  std::vector<std::string> assumptions;
  Seconds took_s;
  std::optional<Validation> validation;
  OVERLAP_KEYS(predicted, mode, hardware, device, memory_bytes, fits, assumptions, took_s,
               validation)
};

/// Of `step` and of `estimate`.
struct StepCase : Parts<Trained, Timed, Predicted, ThreeWay, ByRank, Traced> {
  Count matmul_flops, recomputed_flops;
  Seconds step_s;
  Number tokens_per_s, tflops;
  Seconds optimizer_s;
  Bytes peak_bytes;
  MemorySplit memory;
  std::vector<ModuleTime> modules;  ///< the root first, then in the order of execution
  std::vector<CallTime> buckets;
  std::vector<Stretch> plan;
  std::vector<std::string> traces;
  OVERLAP_KEYS(matmul_flops, recomputed_flops, step_s, tokens_per_s, tflops, optimizer_s, exposed_s,
               peak_bytes, memory, modules, buckets, plan, traces)
};

struct CheckpointCase : Parts<Trained, Timed> {
  bool feasible = false;
  Bytes least_bytes, peak_bytes, periodic_bytes, plain_bytes;
  Seconds predicted_s, step_s, periodic_s, plain_s;
  std::string hardware, mode;
  Nullable<std::vector<Stretch>> plan;
  std::optional<MemorySplit> memory;
  std::optional<std::vector<std::string>> traces;
  OVERLAP_KEYS(feasible, least_bytes, peak_bytes, predicted_s, step_s, periodic_s, periodic_bytes,
               plain_s, plain_bytes, hardware, mode, plan, memory, traces)
};

struct CheckpointLaunch {
  Seconds planning_s;
  std::vector<std::string> assumptions;
  OVERLAP_KEYS(planning_s, assumptions)
};

/// When each op ran, in nanoseconds: by iteration, then by op. Measured or simulated.
using OpSpans = std::vector<std::vector<std::pair<std::int64_t, std::int64_t>>>;

/// Each op's median time.
std::vector<double> op_seconds(const OpSpans& spans);

std::vector<CallTime> collective_calls(const Program& program, const OpSpans& spans);

/// What `step` and `estimate` have in common. Without spans, the ops' times are not known.
StepCase step_case(const Trained& trained, const Program& program, const OpSpans& spans,
                   double step_s, std::int64_t workspace_bytes);

}  // namespace overlap::results
