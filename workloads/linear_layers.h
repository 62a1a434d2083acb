#pragma once

#include <optional>
#include <vector>

#include "program/program.h"

/// The bias-free linear layers that `run` sets beside a collective, or couples to one.
namespace overlap::workloads {

struct GemmShape {
  DType dtype = DType::bf16;
  std::int64_t seq_len = 0;
  std::int64_t d_model = 0;
  int layers = 0;
  /// Where it is not `d_model`. Each layer then reads the same input.
  std::optional<std::int64_t> d_out;

  /// As in a trainer, an fp8 layer takes and gives bf16, and quantizes its input first.
  DType activation_dtype() const { return dtype == DType::fp8 ? DType::bf16 : dtype; }
};

/// The layers' weights, and the ops and checks that use them.
class LinearLayers {
 public:
  /// `input_size` is about the root mean square of the values that the layers will be given.
  LinearLayers(ProgramBuilder& program, const GemmShape& shape, double input_size = 1);

  /// Adds a layer whose output is `gain` times as large as its input.
  void add_layer(double gain = 1);
  /// The ops that give y = x w^T, for as many rows as `x` has.
  std::vector<Work> product(View x, int layer, View y) const;
  /// Counts what is wrong in y = scale x w^T, where `terms` products were summed to give it.
  op::CheckLinear check(View x, int layer, View y, double scale = 1, int terms = 1) const;

 private:
  struct Weight {
    View values, scale_view;
    double scale = 1;
  };

  View scale_buffer(double value);

  ProgramBuilder& program_;
  GemmShape shape_;
  double input_scale_ = 1;
  View quantized_input_, input_scale_view_;
  std::vector<Weight> weights_;
};

}  // namespace overlap::workloads
