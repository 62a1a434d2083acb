#pragma once

#include "program/program.h"
#include "program/schedule.h"
#include "workloads/models/model.h"
#include "workloads/parallel/layout.h"
#include "workloads/parallel/mesh.h"
#include "workloads/parallel/pipeline_schedule.h"

/// Builds the Program of a whole training step, for any model and layout.
namespace overlap::workloads {

/// How the experts' all-to-alls run beside compute, where the layout overlaps everything.
enum class DispatchOverlap {
  halves,  ///< half of the tokens travel while the experts work on the other half
  none,    ///< all tokens travel at once
  paired,  ///< likewise, but beside another micro-batch's pass. It is predicted, and never run
};

struct CapturedStep;

/// One rank's part in a training step.
struct Training {
  Model model;
  DType dtype = DType::bf16;
  std::int64_t seq_len = 0;
  std::int64_t batch = 0;  ///< sequences in a micro-batch
  std::int64_t accumulate = 1;
  double dropout = 0;
  op::Hyper hyper;
  Layout layout;
  std::int64_t bucket_bytes = 25 << 20;
  int rank = 0;
  int ranks = 1;
  std::int64_t attention_block = 128;
  bool fused_attention = false;  ///< keeps what a back end needs to take attention whole
  Schedule schedule;             ///< of checkpoints, without a pipeline; empty for the layout's own
  std::optional<std::int64_t> budget_bytes;  ///< that the schedule is to fit

  // What other training software does differently.
  DispatchOverlap dispatch_overlap = DispatchOverlap::halves;
  bool gathers_once_in_pipeline = false;

  /// Where set, this is the model, and `model` has only its name and one layer.
  std::shared_ptr<const CapturedStep> captured;
  int chain = 0;  ///< which of its chains of blocks the `schedule` is for

  Mesh mesh() const {
    return {ranks / layout.tp / layout.pp / layout.cp,
            layout.tp,
            layout.cp,
            layout.ep,
            layout.pp,
            layout.etp > 0 && model.experts.count > 0 ? layout.etp : layout.tp};
  }
  Pipeline pipeline() const {
    return {layout.pp, layout.virtual_stages, accumulate, layout.schedule, layout.stage_layers};
  }

  /// Whether each rank has all weights and gradients through the step, and updates only a share.
  /// FSDP does that too where backward is split, and in PyTorch's pipelines.
  bool shards_only_optimizer() const {
    return layout.parallel == Parallel::zero1 ||
           (layout.parallel == Parallel::fsdp && layout.pp > 1 &&
            (gathers_once_in_pipeline || layout.schedule != ScheduleKind::one_f_one_b));
  }
  /// Of the ranks along `axis`, how many share one copy of the weights.
  int shards(Axis axis = Axis::replicas) const;

  /// The chain: the embedding, each block's attention and MLP, and the head with the loss. A block
  /// whose two branches read one input is one sublayer.
  int sublayers() const { return static_cast<int>(sublayers_per_block() * model.layers + 2); }
  int sublayers_per_block() const { return model.parallel_residual ? 1 : 2; }
  /// -1 for the embedding, and `layers` for the head.
  int layer_of(int sublayer) const {
    return (sublayer + sublayers_per_block() - 1) / sublayers_per_block() - 1;
  }
  /// The keys that a query of this layer sees, or 0 where that is all before it.
  std::int64_t window_of(std::int64_t layer) const {
    return model.has_window(layer) && model.window < seq_len ? model.window : 0;
  }
  LayerKind kind_of(std::int64_t layer) const {
    return {model.has_experts(layer), window_of(layer) > 0};
  }
  /// A sublayer's module.
  std::string sublayer_name(int sublayer) const;
};

/// Small steps whose ops, between them, span the shapes and kinds that a cost model is fitted to.
std::vector<Training> calibration_steps(DType dtype, bool for_cpu);

/// A CPU's block of scores should stay in its cache; a GPU's must fill it.
inline std::int64_t attention_block(bool for_cpu) { return for_cpu ? 128 : 512; }

/// Forward, loss, backward and optimizer on a fixed batch. The mean of all ranks' "loss" is the
/// batch's. Weights and data do not depend on the layout. Where the model is not split, the weights
/// are in "parameters", laid out as a FlatLayout; with FSDP, that holds the rank's shard of each
/// unit. Gradients have the dtype of the weights; a 16-bit step also keeps fp32 "master" weights
/// and fp32 optimizer state.
Program training_step(Training training);
/// The same with `entries` in place of the rank's own pipeline schedule.
Program training_step(Training training, const PipelineSchedule& entries);

/// The Program of the first rank of each stage of the pipeline.
std::vector<Program> stage_programs(Training training);

/// Refuses a layout that cannot take a `schedule` of checkpoints.
void require_plannable(const Layout& layout);

/// Refuses a model or a layout that `training_step` would, without building anything.
void require_modelled(const Training& training);

}  // namespace overlap::workloads
