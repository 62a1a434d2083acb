#pragma once

#include "program/program.h"
#include "program/schedule.h"
#include "workloads/models/model.h"

namespace overlap::workloads {

enum class Parallel { none, ddp, fsdp };

std::vector<std::string> parallel_names();

/// One rank's part in a training step.
struct Training {
  Model model;
  DType dtype = DType::bf16;
  std::int64_t seq_len = 0;
  std::int64_t batch = 0;  ///< sequences in a micro-batch
  std::int64_t accumulate = 1;
  double dropout = 0;
  op::Hyper hyper;
  Parallel parallel = Parallel::none;
  std::int64_t bucket_bytes = 25 << 20;
  int rank = 0;
  int ranks = 1;
  std::int64_t attention_block = 128;
  bool fused_attention = false;  ///< keeps what a back end needs to take attention whole
  Schedule schedule;             ///< empty for no recomputation
  std::optional<std::int64_t> budget_bytes;  ///< that the schedule is to fit

  /// The chain: the embedding, each block's attention and MLP, and the head with the loss.
  int stages() const { return static_cast<int>(2 * model.layers + 2); }
  /// A stage's module.
  std::string stage_name(int stage) const;
};

/// Small steps whose ops, between them, span the shapes and kinds that a cost model is fitted to.
std::vector<Training> calibration_steps(DType dtype, bool for_cpu);

/// A CPU's block of scores should stay in its cache; a GPU's must fill it.
inline std::int64_t attention_block(bool for_cpu) { return for_cpu ? 128 : 512; }

/// Forward, loss, backward and optimizer on a fixed batch. The rank's mean loss goes to "loss".
/// The weights are in "parameters", laid out as a FlatLayout; with FSDP, that holds the rank's
/// shard of each unit. Gradients have the dtype of the weights; a 16-bit step also keeps fp32
/// "master" weights and fp32 optimizer state.
Program training_step(Training training);

/// Refuses what `training_step` would, without building anything.
void require_modelled(const Training& training);

}  // namespace overlap::workloads
