#include "workloads/models/layers.h"

#include <numeric>

namespace overlap::workloads {

View Linear::output_for(Tape& tape, View x) const {
  return tape.buffer(x.count / in, tape.weights.parameter(weight).count / experts / in);
}

void Linear::forward(Tape& tape, View x, View y) const {
  const std::int64_t rows = x.count / in;
  tape.at(module);
  tape.program.add(op::Gemm{.a = x,
                            .b = tape.weights.parameter(weight),
                            .c = y,
                            .bias = adds_bias ? tape.weights.parameter(module + ".bias") : View{},
                            .m = rows / experts,
                            .n = y.count / rows,
                            .k = in,
                            .transpose_b = true,
                            .groups = experts});
}

void Linear::input_gradient(Tape& tape, View dy, View dx, bool add) const {
  const std::int64_t rows = dx.count / in;
  tape.at(module);
  tape.program.add(op::Gemm{.a = dy,
                            .b = tape.weights.parameter(weight),
                            .c = dx,
                            .m = rows / experts,
                            .n = in,
                            .k = dy.count / rows,
                            .accumulate = add,
                            .groups = experts});
}

void Linear::weight_gradient(Tape& tape, View x, View dy) const {
  const std::int64_t rows = x.count / in;
  const auto [dw, add] = tape.weights.gradient(weight);
  tape.at(module);
  tape.program.add(op::Gemm{.a = dy,
                            .b = x,
                            .c = dw,
                            .m = dy.count / rows,
                            .n = in,
                            .k = rows / experts,
                            .transpose_a = true,
                            .accumulate = add,
                            .groups = experts});
  if (tape.weights.parameter(module + ".bias"))
    column_sum(tape, tape.weights.gradient(module + ".bias"), dy);
}

View linear(Tape& tape, const Linear& layer, View x) {
  const View y = layer.output_for(tape, x);
  layer.forward(tape, x, y);
  tape.record([&tape, layer, x, y] {
    layer.weight_gradient(tape, tape.value(x), tape.gradient(y));
    const auto [dx, add] = tape.place_for(x);
    layer.input_gradient(tape, tape.gradient(y), dx, add);
  });
  return y;
}

void column_sum(Tape& tape, std::pair<View, bool> gradient, View dy, View x, View stats) {
  const auto [out, add] = gradient;
  tape.program.add(
      op::ColumnSum{dy, x, stats, out,
                    tape.wide_buffer(op::ColumnSum::parts(dy.count / out.count) * out.count), add});
}

View norm(Tape& tape, const std::string& prefix, const std::string& name, View x) {
  if (name.empty()) return x;
  const std::string module = prefix + name;
  const View gain = tape.weights.parameter(module + ".weight");
  const View y = tape.buffer(x.count), stats = tape.wide_buffer(2 * x.count / gain.count);
  tape.at(module);
  tape.program.add(op::Norm{x, gain, tape.weights.parameter(module + ".bias"), y, stats,
                            tape.model.norm_epsilon});
  tape.record([&tape, module, x, y, stats] {
    const bool centred = tape.model.layer_norm;
    const View dy = tape.gradient(y), so_far = tape.take_gradient(x);
    column_sum(tape, tape.weights.gradient(module + ".weight"), dy, x, stats);
    if (centred) column_sum(tape, tape.weights.gradient(module + ".bias"), dy);
    tape.program.add(op::NormBackward{dy, x, tape.weights.parameter(module + ".weight"), stats,
                                      so_far, tape.place_for(x).first, centred});
  });
  return y;
}

View activate(Tape& tape, const std::string& module, const std::vector<View>& inputs) {
  const View x = inputs[0], up = inputs.size() > 1 ? inputs[1] : View{}, y = tape.buffer(x.count);
  tape.at(module);
  tape.program.add(op::Activate{tape.model.activation, x, up, y});
  tape.record([&tape, x, up, y] {
    tape.program.add(op::ActivateBackward{tape.model.activation, x, up, tape.gradient(y),
                                          up ? tape.place_for(up).first : View{}});
    tape.give(x, tape.gradient(y));
  });
  return y;
}

View add(Tape& tape, View x, View residual) {
  tape.program.add(op::Pointwise{op::Formula::add, x, x, residual, {}, 1, 1});
  tape.record([&tape, x, residual] { tape.give(residual, tape.gradient(x)); });
  return x;
}

View swap_axes(Tape& tape, View x, std::int64_t outer, std::int64_t inner) {
  if (outer == 1 || inner == 1) return x;
  // Rows that are short enough to fill a GPU with them.
  const std::int64_t block = x.count / outer / inner, width = std::gcd(block, tape.model.d_model);
  const op::Rearrange swap{x,
                           tape.buffer(x.count),
                           width,
                           {{{outer, inner * block, block},
                             {inner, block, outer * block},
                             {block / width, width, width}}}};
  tape.program.add(swap);
  tape.record([&tape, swap] {
    tape.program.add(swap.transposed(tape.gradient(swap.to), tape.place_for(swap.from).first));
  });
  return swap.to;
}

std::vector<Linear> mlp_inputs(const Model& model, const std::string& prefix,
                               std::int64_t experts) {
  std::vector<Linear> layers{{prefix + model.modules().up, model.d_model, experts}};
  if (model.gated())
    layers.insert(layers.begin(), {prefix + model.modules().gate, model.d_model, experts});
  return layers;
}

}  // namespace overlap::workloads
