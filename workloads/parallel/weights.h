#pragma once

#include <memory>

#include "workloads/models/parameters.h"
#include "workloads/training_step.h"

namespace overlap::workloads {

/// Where a rank keeps weights and gradients, and the collectives that this takes. The model's own
/// ops are the same under every kind of data parallelism.
class Weights {
 public:
  virtual ~Weights() = default;

  /// Not set where the model has no such tensor.
  virtual View parameter(const std::string& name) const = 0;
  virtual View gradient(const std::string& name) const = 0;

  /// The stages that follow use `unit`. `next` is the next other block to be used, or 0.
  virtual void enter(int unit, int next) = 0;
  /// The unit's gradients for this micro-batch are all there. Returns whether their place is free
  /// again, so that the next micro-batch must write and not add.
  virtual bool finish(int unit, std::int64_t micro_batch) = 0;
  /// After the last backward: whatever makes `gradients` the sum over all ranks.
  virtual void reduce() = 0;

  /// What the optimizer updates: everything, or this rank's shard.
  View parameters, gradients;
  /// fp32 weights behind 16-bit ones; otherwise `parameters`.
  View master;

 protected:
  void allocate(ProgramBuilder& program, DType dtype, std::int64_t count);
  /// Gives first values to elements [first, first + count) of `layout`, which lie at `at`.
  void initialise(ProgramBuilder& program, const FlatLayout& layout, std::int64_t first,
                  std::int64_t count, std::int64_t at) const;
};

std::unique_ptr<Weights> make_weights(ProgramBuilder& program, const Training& training);

}  // namespace overlap::workloads
