#pragma once

#include "program/schedule.h"
#include "workloads/captured/workload.h"

/// Finds the blocks of a captured model: what a checkpoint plan recomputes, and what FSDP wraps.
namespace overlap::workloads {

/// From whole layers down to single modules. Finer blocks give a plan more choices, but what the
/// model does between two blocks cannot be recomputed, so no one cut is the best for every budget.
std::vector<Blocks> chains_of(const CapturedStep& step);

/// One of those chains, as the checkpoint planner numbers it. A sublayer is one block, or several
/// where there are very many, with the ops before it. The last one is what follows all blocks.
class BlockChain {
 public:
  /// `step` must outlive it.
  BlockChain(const CapturedStep& step, int chain);

  int size() const { return static_cast<int>(blocks_.size()); }
  int sublayers() const { return sublayer_of(size() + stride_ - 1) + 1; }
  int sublayer_of(int block) const { return block / stride_; }
  int first_block(int sublayer) const { return std::min(sublayer * stride_, size()); }
  const ModuleCall& call(int block) const { return step_.calls[blocks_[block]]; }
  /// -1 for a call that is in none.
  int block_of(int call) const { return call == kNoCall ? -1 : block_of_call_[call]; }
  /// By input of a block: the last earlier block that returned it, or -1.
  const std::vector<int>& sources(int block) const { return sources_[block]; }
  /// Whether the block, or anything after it, changes one of its inputs in place.
  bool inputs_change(int block) const;
  /// Recomputes each block that is made of modules by itself, or every block where none is.
  Schedule every_layer_recomputed() const;

 private:
  const CapturedStep& step_;
  const Blocks& blocks_;
  int stride_;
  std::vector<int> block_of_call_;
  std::vector<std::vector<int>> sources_;
};

/// Why no checkpoints can be planned for this step. Empty where they can.
std::string checkpoint_obstacle(const CapturedStep& step);

/// FSDP's units. Unit 0 is the model itself, with all that no other has to itself.
struct ShardedUnits {
  std::vector<std::string> modules{""};
  std::vector<int> of_call, of_parameter;
};

ShardedUnits sharded_units(const CapturedStep& step);

}  // namespace overlap::workloads
