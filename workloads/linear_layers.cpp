#include "workloads/linear_layers.h"

#include <cmath>

#include "support/units.h"

namespace overlap::workloads {
namespace {

/// The root mean square of an fp8 operand. fp8 ends at 448, which is 14 times that.
constexpr double kQuantizedSize = 32;

}  // namespace

LinearLayers::LinearLayers(ProgramBuilder& program, const GemmShape& shape, double input_size)
    : program_(program), shape_(shape) {
  if (shape.dtype != DType::fp8) return;
  input_scale_ = input_size / kQuantizedSize;
  input_scale_view_ = scale_buffer(input_scale_);
  quantized_input_ =
      program.buffer("quantized input", DType::fp8,
                     checked_product({shape.seq_len, shape.d_model}, "--seq-len times --d-model"));
}

View LinearLayers::scale_buffer(double value) {
  const View view = program_.buffer("scale", DType::fp32, 1);
  program_.initialise(view, Pattern::constant(value));
  return view;
}

void LinearLayers::add_layer(double gain) {
  const std::size_t layer = weights_.size();
  Weight& weight = weights_.emplace_back();
  weight.values = program_.buffer(
      fmt::format("layers.{}.weight", layer), shape_.dtype,
      checked_product({shape_.d_out.value_or(shape_.d_model), shape_.d_model}, "--d-model squared"),
      Role::parameter);
  // A variance of 1/d keeps the output as large as the input.
  double bound = gain * std::sqrt(3.0 / shape_.d_model);
  if (shape_.dtype == DType::fp8) {
    const double quantized_bound = std::sqrt(3.0) * kQuantizedSize;
    weight.scale = static_cast<float>(bound / quantized_bound);
    weight.scale_view = scale_buffer(weight.scale);
    bound = quantized_bound;
  }
  program_.initialise(weight.values, Pattern::uniform(2 + layer, bound));
}

std::vector<Work> LinearLayers::product(View x, int layer, View y) const {
  op::Gemm gemm{.a = x,
                .b = weights_[layer].values,
                .c = y,
                .m = x.count / shape_.d_model,
                .n = shape_.d_out.value_or(shape_.d_model),
                .k = shape_.d_model,
                .transpose_b = true,
                .a_scale = input_scale_view_,
                .b_scale = weights_[layer].scale_view};
  if (shape_.dtype != DType::fp8) return {gemm};
  gemm.a = quantized_input_.slice(0, x.count);
  return {op::Quantize{x, gemm.a, input_scale_}, gemm};
}

op::CheckLinear LinearLayers::check(View x, int layer, View y, double scale, int terms) const {
  return {.x = x,
          .w = weights_[layer].values,
          .y = y,
          .m = x.count / shape_.d_model,
          .n = shape_.d_out.value_or(shape_.d_model),
          .k = shape_.d_model,
          .scale = scale * weights_[layer].scale * input_scale_,
          .terms = terms,
          .x_scale = input_scale_};
}

}  // namespace overlap::workloads
