#pragma once

#include <span>
#include <vector>

#include "program/memory_plan.h"
#include "results/overlap_case.h"
#include "results/prediction.h"

/// What Results hold for a training step, whether measured or predicted.
namespace overlap::results {

struct Degrees {
  Count dp, tp, pp, cp, ep;
  OVERLAP_KEYS(dp, tp, pp, cp, ep)
};

struct MemorySplit {
  Bytes live_bytes, parameter_bytes, gradient_bytes, optimizer_state_bytes, activation_bytes,
      workspace_bytes, device_bytes, device_growth_bytes;
  OVERLAP_KEYS(live_bytes, parameter_bytes, gradient_bytes, optimizer_state_bytes, activation_bytes,
               workspace_bytes, device_bytes, device_growth_bytes)
};

/// One call of a module, among those that a checkpoint plan is made of.
struct PlannedBlock {
  std::string module;
  bool copies_inputs = false;  ///< since something overwrites them before its backward
  OVERLAP_KEYS(module, copies_inputs)
};

/// The ops of one name that no formula or timing covers. Each counts as one pass over its tensors.
struct UnpricedOp {
  std::string name;
  Count calls;
  Seconds time_s;
  Share share;  ///< of the step
  OVERLAP_KEYS(name, calls, time_s, share)
};

/// What a case has only where its model is a captured workload.
struct OfWorkload {
  std::string structure;  ///< a digest of the model's modules and parameters
  std::string device;     ///< whose ops the step is made of: "gpu" or "cpu"
  Count trainable_parameters;
  std::vector<PlannedBlock> blocks;
  std::vector<std::string> sharded_modules;  ///< those that FSDP wraps, beside the root
  std::vector<UnpricedOp> unpriced_ops;
  std::optional<MemorySplit> memory_at_peak;  ///< the case's `memory` has each kind at its largest
  Number samples_per_s;
  Seconds host_wait_s;  ///< how much shorter the step would be if launching ops took no time
  OVERLAP_KEYS(structure, device, trainable_parameters, blocks, sharded_modules, unpriced_ops,
               memory_at_peak, samples_per_s, host_wait_s)
};

/// What tells one training step from another.
struct StepConfig {
  std::string model, family;
  Count layers, d_model, heads, vocab, parameters;
  std::string dtype;
  Count seq_len, batch_size, accumulate;
  Number dropout;
  std::string optimizer, parallel;
  Count world_size;
  Bytes bucket_bytes, budget_bytes;
  Count kv_heads, ffn, experts, top_k;
  Text routing;
  Degrees mesh;
  Count etp;  ///< the ranks that split one expert
  Count virtual_stages;
  Text schedule;
  std::vector<Count> stage_layers;  ///< of each of a pipeline's chunks, in the model's order
  bool sequence_parallel = false;
  std::string recompute, comm_overlap;
  Text layout;  ///< those in words, as far as they are not plain data parallelism's
  std::vector<std::string> omissions;  ///< what the model's config has and the step has not
  std::optional<OfWorkload> workload;
  OVERLAP_KEYS(model, family, layers, d_model, heads, vocab, parameters, dtype, seq_len, batch_size,
               accumulate, dropout, optimizer, parallel, world_size, bucket_bytes, budget_bytes,
               kv_heads, ffn, experts, top_k, routing, mesh, etp, virtual_stages, schedule,
               stage_layers, sequence_parallel, recompute, comm_overlap, layout, omissions,
               workload)
};

/// Inputs that have no key of their own, where they are not the default: back-end settings, and a
/// digest of each file that was read. They are part of the launch's Setup.
struct OtherInputs {
  std::optional<Json> settings;
  OVERLAP_KEYS(settings)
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

struct GroupCost {
  Seconds comm_s;     ///< its calls alone
  Seconds exposed_s;  ///< how much shorter the step is without them
  OVERLAP_KEYS(comm_s, exposed_s)
};

/// The process groups of one kind of parallelism.
struct GroupTime : Parts<GroupCost> {
  std::string name;
  Count calls;
  Bytes sent_bytes;  ///< in a step, by the rank that sends most, where collectives go round a ring
  OVERLAP_KEYS(name, calls, sent_bytes)
};

/// Sublayers that are recomputed: one call of torch.utils.checkpoint.
struct CheckpointSegment {
  std::string first, last;
  Count depth;                                   ///< above 0 inside another's recomputation
  std::optional<Count> first_block, last_block;  ///< places among a workload's `blocks`
  OVERLAP_KEYS(first, last, depth, first_block, last_block)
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
  Text device;
  Bytes memory_bytes;
  std::vector<std::string> assumptions;
  Seconds took_s;
  std::optional<Validation> validation;
  OVERLAP_KEYS(predicted, device, memory_bytes, fits, assumptions, took_s, validation)
};

/// Of `step` and of `estimate`.
struct StepCase : Parts<StepConfig, OtherInputs, Timed, PredictedFor, Predicted, Forecast,
                        TrainingCost, ThreeWay, ByRank, Traced> {
  Count matmul_flops, recomputed_flops;
  Seconds step_s;
  Number tokens_per_s, tflops;
  Seconds optimizer_s;
  Seconds bubble_s;  ///< what a pipeline's turns add to compute, with transfers that cost nothing
  std::vector<GroupTime> groups;
  Bytes peak_bytes;
  MemorySplit memory;
  std::vector<ModuleTime> modules;  ///< the root first, then in the order of execution
  std::vector<CallTime> buckets;
  std::vector<CheckpointSegment> plan;
  std::vector<std::string> traces;
  OVERLAP_KEYS(matmul_flops, recomputed_flops, step_s, tokens_per_s, tflops, optimizer_s, exposed_s,
               bubble_s, groups, peak_bytes, memory, modules, buckets, plan, traces)
};

struct CheckpointCase : Parts<StepConfig, OtherInputs, Timed, PredictedFor> {
  bool feasible = false;
  Bytes least_bytes, peak_bytes, periodic_bytes, plain_bytes;
  Seconds predicted_s, step_s, periodic_s, plain_s;
  Nullable<std::vector<CheckpointSegment>> plan;
  std::optional<MemorySplit> memory;
  std::optional<std::vector<std::string>> traces;
  OVERLAP_KEYS(feasible, least_bytes, peak_bytes, predicted_s, step_s, periodic_s, periodic_bytes,
               plain_s, plain_bytes, plan, memory, traces)
};

struct CheckpointLaunch {
  Seconds planning_s;
  std::vector<std::string> assumptions;
  OVERLAP_KEYS(planning_s, assumptions)
};

struct SameLosses {
  Nullable<bool> same_losses;  ///< not known unless two of `checkpoint`'s plans ran
  OVERLAP_KEYS(same_losses)
};

/// How a step stands among those of its launch.
struct Standing {
  bool fastest = false;
  bool as_fast = false;  ///< within the noise of the fastest, or for `plan` its error
  OVERLAP_KEYS(fastest, as_fast)
};

/// Gives each of a document's steps its Standing. The fastest is one that fits, if there is any.
void rank_steps(Json& document, bool (*as_fast)(const StepCase& step, const StepCase& best));

/// What the commands whose cases are training steps have in common.
CaseKind step_kind(CaseKind::Origin origin);

/// When each op ran, in nanoseconds: by iteration, then by op. Measured or simulated.
using OpSpans = std::vector<std::vector<std::pair<std::int64_t, std::int64_t>>>;

/// Each op's median time.
std::vector<double> op_seconds(const OpSpans& spans);

/// Without a pipeline's sends and receives, whose time is mostly waiting.
std::vector<CallTime> collective_calls(const Program& program, const OpSpans& spans);

/// The kinds of parallelism that a Program's groups serve. They are the same on every rank.
std::vector<std::string> axes_of(const Program& program);

/// `paced` is compute with its waits for a pipeline's turns. They are no part of what is exposed.
ThreeWay step_three_way(const Rounds& slowest, const std::vector<double>& paced);

/// For Programs that stand for a longer step than they are.
struct Abridged {
  std::vector<std::vector<double>> repeats;  ///< by Program and op: how often it runs in that step
  std::vector<int> stages;                   ///< by Program: how many it stands for
  MemoryPlan memory;                         ///< the largest rank's
  bool details = true;                       ///< whether modules and calls are wanted
};

/// What `step` and `estimate` have in common, from a Program of each stage of the pipeline and its
/// spans. Without spans, the ops' times are not known. Memory is the largest rank's, and FLOPs are
/// the mean rank's. The groups' costs and a pipeline's bubble are left to the caller.
StepCase step_case(const StepConfig& config, std::span<const Program> stages,
                   std::span<const OpSpans> spans, double step_s, std::int64_t workspace_bytes,
                   const Abridged* abridged = nullptr);

}  // namespace overlap::results
