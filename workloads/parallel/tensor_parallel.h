#pragma once

#include "workloads/models/layers.h"
#include "workloads/parallel/shards.h"

namespace overlap::workloads {

/// Megatron's tensor parallelism. Within a region, a rank has every token and some of the features,
/// or a term of a sum. Outside, it has whole features: of every token, or under sequence
/// parallelism of its share. On one rank, all of this is plain layers.
class TensorParallel {
 public:
  /// With `shares`, each rank has tokens of its own outside the region.
  TensorParallel(Tape& tape, const Tokens& tokens, const GroupStream& ranks, bool shares)
      : tape_(tape), tokens_(tokens), ranks_(ranks), shares_(shares) {}

  int size() const { return ranks_.size(); }
  int index() const { return ranks_.index(); }
  /// How many ranks' rows `enter` gathers.
  int gathered_ranks() const { return shares_ ? size() : 1; }

  /// The input of some layers that are split by their outputs.
  struct Input;
  std::shared_ptr<Input> input(View x);
  /// May be called several times for one Input.
  std::vector<View> split_by_outputs(const std::shared_ptr<Input>& input,
                                     const std::vector<Linear>& layers);
  /// Leaves the region.
  View split_by_inputs(Linear layer, View x);

  /// Enters and leaves without a layer. Rows that are not `tokens` go in one call, and are gathered
  /// rank after rank.
  View enter(View x, bool tokens = true);
  View leave(View terms, bool tokens = true);

  /// A norm over all ranks' features.
  View norm_across(const std::string& prefix, const std::string& name, View x);

  /// Adds `loss`, whose logits are this rank's part of the vocabulary.
  void cross_entropy(op::CrossEntropy loss);
  op::Words words() const;

 private:
  View gathered(View share, int chunks, bool in_turn = false);
  /// A place for the sum of `terms`, and the call that makes one chunk of it.
  View place_for_sum(View terms);
  void sum_chunk(View terms, View sum, int chunk, int chunks);
  View summed(View terms, int chunks);

  Tape& tape_;
  const Tokens& tokens_;
  GroupStream ranks_;
  bool shares_;
};

}  // namespace overlap::workloads
