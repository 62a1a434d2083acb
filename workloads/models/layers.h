#pragma once

#include "workloads/models/tape.h"

/// Layers that involve no other rank. Each adds its forward, and records its backward.
namespace overlap::workloads {

/// The three GEMMs of a linear layer, each on whichever rows it is given.
struct Linear {
  std::string module;
  std::int64_t in = 0;
  std::int64_t experts = 1;  ///< whose rows and matrices lie end to end
  bool adds_bias = true;     ///< of ranks whose outputs will be summed, only one does
  std::string weight = module + ".weight";

  /// A buffer for the output that `x` gives.
  View output_for(Tape& tape, View x) const;
  void forward(Tape& tape, View x, View y) const;
  void input_gradient(Tape& tape, View dy, View dx, bool add) const;
  void weight_gradient(Tape& tape, View x, View dy) const;
};

View linear(Tape& tape, const Linear& layer, View x);
/// Over rows as wide as the module's weight. Without a name, it is x itself.
View norm(Tape& tape, const std::string& prefix, const std::string& name, View x);
/// The model's activation, of the outputs of an MLP's first layers.
View activate(Tape& tape, const std::string& module, const std::vector<View>& inputs);
/// In place.
View add(Tape& tape, View x, View residual);
/// `x`, of `outer` blocks that each have `inner` parts, with those two the other way round.
View swap_axes(Tape& tape, View x, std::int64_t outer, std::int64_t inner);

/// Sums the rows of `dy` into a gradient; see op::ColumnSum.
void column_sum(Tape& tape, std::pair<View, bool> gradient, View dy, View x = {}, View stats = {});

/// The first layers of an MLP, which all read its input.
std::vector<Linear> mlp_inputs(const Model& model, const std::string& prefix,
                               std::int64_t experts = 1);

}  // namespace overlap::workloads
