#pragma once

#include <functional>
#include <map>

#include "workloads/parallel/weights.h"

namespace overlap::workloads {

/// Adds forward ops, and keeps for each what will add its backward. Activations are whole buffers.
/// Nothing is freed by hand: a buffer that no later op reads simply ends.
class Tape {
 public:
  struct Entry {
    std::string module;
    std::function<void()> backward;
  };
  using Recording = std::vector<Entry>;

  Tape(ProgramBuilder& builder, const Training& step, Weights& own)
      : program(builder), training(step), model(step.model), weights(own) {}

  /// Names the module of the next ops, up to any colon.
  void at(const std::string& module);
  View buffer(std::int64_t rows, std::int64_t width = 1);
  /// In the accumulator's type.
  View wide_buffer(std::int64_t count);

  /// `backward` will run in the present module, after all that is recorded from now on.
  void record(std::function<void()> backward);
  /// All that was recorded since the last call.
  Recording take() { return std::exchange(recording_, {}); }
  /// Returns the gradient of `input`, given that of `output`.
  View play_back(const Recording& recording, View input, View output, View d_output);

  // For backward.
  View gradient(View x) const { return gradients_.at(x.buffer); }
  /// Where x's gradient goes, and whether something is there to add to.
  std::pair<View, bool> place_for(View x);
  /// Makes `dx` a term of x's gradient. It may then be changed in place.
  void give(View x, View dx);
  /// Takes what x's gradient has so far, which may be nothing.
  View take_gradient(View x);
  /// From now on, backward reads `again` in place of x.
  void recomputed(View x, View again) { recomputed_[x.buffer] = again; }
  View value(View x) const;

  ProgramBuilder& program;
  const Training& training;
  const Model& model;
  Weights& weights;

 private:
  Recording recording_;
  std::map<int, View> gradients_, recomputed_;  // by buffer
};

}  // namespace overlap::workloads
