#pragma once

#include <map>

#include "support/json.h"
#include "support/statistics.h"
#include "workloads/training_step.h"

/// What training software such as Megatron-LM adds to the time and the memory of a Program.
namespace overlap::planner {

/// How far the published steps, held out of the fit, were from their predictions, and what they
/// spanned.
struct Checked {
  Interval measured_over_predicted{0.7, 1.4};
  std::map<std::string, Interval> ranges;
  std::vector<std::string> features;
};

/// What training software adds to a Program. The defaults add nothing. docs/estimate.md describes
/// its file.
struct Trainer {
  std::string name = "ideal";
  std::string summary;
  double module_s = 0;  ///< the host's time to enter a module, forward or backward
  /// Each is its traffic over the Program's own.
  double memory_passes = 1, optimizer_passes = 1, score_passes = 1, cast_passes = 1;
  double attention_s_per_pflop = 0;  ///< what its kernels add
  double routing_s = 0;              ///< the device's wait for the host, in a pass through experts
  double straggling = 0;             ///< the share of time that each doubling of the nodes adds
  double allocator_waste = 0;        ///< a share of what is allocated
  bool wide_gradients = false;       ///< fp32 ones for bf16 weights
  bool scaled_buckets = false;       ///< larger for more ranks
  bool scattered_handoffs = false;   ///< tensor-parallel ranks each send a part
  bool eager = false;                ///< autograd keeps what fused kernels would not
  Checked checked;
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
  std::string head = "lm_head";  ///< the module of the logits

  /// Whether it is just what `step` runs.
  bool is_plain() const { return !fp8 && !unfused_attention && trainer.name == "ideal"; }
};

/// Makes the choices that the software would, except a bucket's size where that is `given`.
void adapt(workloads::Training& training, const Software& software, bool bucket_given);

/// Gives the buffers and the transfers the sizes and types that the software would. The Program can
/// then be simulated, and no longer run.
void adapt(Program& program, const workloads::Training& training, const Software& software);

}  // namespace overlap::planner
