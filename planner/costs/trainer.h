#pragma once

#include <map>

#include "support/json.h"
#include "support/statistics.h"
#include "workloads/training_step.h"

/// What training software such as Megatron-LM adds to a step, as its file says.
namespace overlap::planner {

/// How far published steps were from their predictions when their whole source was left out of the
/// fit, and what those steps spanned. The defaults are judgements, for software that has none.
struct Checked {
  Interval measured_over_predicted{0.7, 1.4};
  std::map<std::string, Interval> ranges;
  std::vector<std::string> features;
  Interval with_experts = measured_over_predicted;
  /// Once the prediction is calibrated to a step on the same cluster: of the same model, or of
  /// another dense one.
  Interval after_measured_step{0.8, 1.25}, after_measured_step_with_experts = after_measured_step;
  Interval after_another_models_step = measured_over_predicted;
  /// The shares of those steps that the intervals held.
  double coverage = 0, coverage_with_experts = 0, coverage_after_measured_step = 0;
  double difference_error = 0.1;  ///< of the ratio of two layouts' times
  Interval memory{1, 1};          ///< what a step needed, over its prediction
};

/// What training software adds to a Program. The defaults add nothing. docs/prediction.md describes
/// its file.
struct Trainer {
  std::string name = "ideal";
  std::string summary;
  double module_s = 0;  ///< the host's time to enter a module, forward or backward
  double op_s = 0;      ///< and to run an op of a captured model; 0 where it cannot run one
  /// Each is its traffic over the Program's own.
  double memory_passes = 1, optimizer_passes = 1, score_passes = 1, cast_passes = 1;
  double attention_s_per_pflop = 0;  ///< what its kernels add
  double routing_s = 0;              ///< the device's wait for the host, in a pass through experts
  double routing_host_s = 0;         ///< the host's own time there, beyond that of its modules
  double straggling = 0;             ///< the share of time that each doubling of the nodes adds
  double network_share = 1;          ///< of the network's speed in a benchmark, in a busy job
  /// Where set, a rank's experts share one GEMM, which hides all but this share of its traffic.
  double grouped_gemm_traffic = 0;
  double logit_bytes = 0;                 ///< what the loss holds for each logit, beside the logit
  double allocator_waste = 0;             ///< a share of what is allocated
  bool wide_gradients = false;            ///< fp32 ones for bf16 weights
  bool scaled_buckets = false;            ///< larger for more ranks
  bool scattered_handoffs = false;        ///< tensor-parallel ranks each send a part
  bool eager = false;                     ///< autograd keeps what fused kernels would not
  bool keeps_fp8 = false;                 ///< an fp8 GEMM's input is kept as it was cast
  bool per_op_recompute = false;          ///< `selective` keeps only what is dear to compute again
  bool gathers_once_in_pipeline = false;  ///< as in a Training
  bool fused_dispatch = false;  ///< a token travels once to each node or GPU, as with DeepEP
  workloads::DispatchOverlap dispatch_overlap = workloads::DispatchOverlap::halves;
  Checked checked;

  bool is_ideal() const { return name == "ideal"; }
};

/// A name's text, or a file's.
std::string read_trainer(const std::string& name_or_file);
Trainer trainer_from_json(const Json& json, const std::string& source);

/// What runs a Program, where that is not this project.
struct Software {
  Trainer trainer;
  bool fp8 = false;                ///< for the GEMMs of the blocks
  bool unfused_attention = false;  ///< the whole square of scores passes through memory
  int nodes = 1;
  int linked_gpus = 8;           ///< those that reach each other without the network
  std::string head = "lm_head";  ///< the module of the logits

  /// Whether it is just what `step` runs.
  bool is_plain() const { return !fp8 && !unfused_attention && trainer.is_ideal(); }
};

}  // namespace overlap::planner
