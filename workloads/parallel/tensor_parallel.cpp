#include "workloads/parallel/tensor_parallel.h"

#include <algorithm>

#include "support/units.h"

namespace overlap::workloads {

using op::Primitive;

struct TensorParallel::Input {
  View x, whole;
  bool used = false;
  // In backward.
  View whole_again, d_whole;
  std::vector<std::pair<Linear, View>> gradients;
};

View TensorParallel::gathered(View share, int chunks, bool in_turn) {
  if (!shares_) return share;
  const View whole = tape_.buffer(share.count, size());
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const op::Communicate call{Primitive::all_gather, share.part(chunk, chunks),
                               whole.part(chunk, chunks)};
    in_turn ? ranks_.call_in_turn(call) : ranks_.add(call);
  }
  return whole;
}

View TensorParallel::place_for_sum(View terms) {
  return shares_ ? tape_.buffer(terms.count / size()) : terms;
}

void TensorParallel::sum_chunk(View terms, View sum, int chunk, int chunks) {
  ranks_.call(shares_ ? Primitive::reduce_scatter : Primitive::all_reduce,
              terms.part(chunk, chunks), sum.part(chunk, chunks));
}

View TensorParallel::summed(View terms, int chunks) {
  const View sum = place_for_sum(terms);
  if (!shares_) chunks = 1;
  for (int chunk = 0; chunk < chunks; ++chunk) sum_chunk(terms, sum, chunk, chunks);
  return sum;
}

std::shared_ptr<TensorParallel::Input> TensorParallel::input(View x) {
  const auto own = std::make_shared<Input>(Input{x});
  if (size() == 1) return own;
  own->whole = gathered(x, tokens_.chunks);
  // The weights' gradients come last, to run beside the sum of the input's.
  tape_.record([this, own] {
    const std::string module = tape_.program.module;
    const View dx = summed(own->d_whole, tokens_.chunks);
    for (const auto& [layer, dy] : own->gradients)
      layer.weight_gradient(tape_, own->whole_again, dy);
    tape_.program.module = module;
    tape_.give(own->x, dx);
  });
  return own;
}

std::vector<View> TensorParallel::split_by_outputs(const std::shared_ptr<Input>& input,
                                                   const std::vector<Linear>& layers) {
  std::vector<View> outputs;
  outputs.reserve(layers.size());
  for (const Linear& layer : layers)
    outputs.push_back(size() == 1 ? linear(tape_, layer, input->x)
                                  : layer.output_for(tape_, input->whole));
  if (size() == 1) return outputs;
  const int chunks = shares_ && !std::exchange(input->used, true) ? tokens_.chunks : 1;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    for (std::size_t i = 0; i < layers.size(); ++i)
      layers[i].forward(tape_, input->whole.part(chunk, chunks), outputs[i].part(chunk, chunks));
  }
  tape_.record([this, input, layers, outputs] {
    for (std::size_t i = layers.size(); i-- > 0;) {
      const bool first = !input->d_whole;
      if (first) {
        // Only the share was kept.
        input->whole_again = gathered(input->x, tokens_.chunks, /*in_turn=*/true);
        input->d_whole = tape_.buffer(input->whole.count);
      }
      input->gradients.emplace_back(layers[i], tape_.gradient(outputs[i]));
      layers[i].input_gradient(tape_, tape_.gradient(outputs[i]), input->d_whole, !first);
    }
  });
  return outputs;
}

View TensorParallel::split_by_inputs(Linear layer, View x) {
  if (size() == 1) return linear(tape_, layer, x);
  layer.adds_bias = index() == 0;
  const View terms = layer.output_for(tape_, x), y = place_for_sum(terms);
  const int chunks = tokens_.chunks;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    layer.forward(tape_, x.part(chunk, chunks), terms.part(chunk, chunks));
    sum_chunk(terms, y, chunk, chunks);
  }
  tape_.record([this, layer, x, y, chunks = shares_ ? chunks : 1] {
    const View dy = gathered(tape_.gradient(y), chunks);
    const auto [dx, add] = tape_.place_for(x);
    for (int chunk = 0; chunk < chunks; ++chunk)
      layer.input_gradient(tape_, dy.part(chunk, chunks), dx.part(chunk, chunks), add);
    layer.weight_gradient(tape_, tape_.value(x), dy);
  });
  return y;
}

View TensorParallel::enter(View x, bool tokens) {
  if (size() == 1) return x;
  const int chunks = tokens ? tokens_.chunks : 1;
  const View whole = gathered(x, chunks);
  tape_.record(
      [this, x, whole, chunks] { tape_.give(x, summed(tape_.take_gradient(whole), chunks)); });
  return whole;
}

View TensorParallel::leave(View terms, bool tokens) {
  if (size() == 1) return terms;
  const int chunks = tokens ? tokens_.chunks : 1;
  const View sum = summed(terms, chunks);
  tape_.record([this, terms, sum, chunks] {
    tape_.give(terms, gathered(tape_.take_gradient(sum), chunks));
  });
  return sum;
}

View TensorParallel::norm_across(const std::string& prefix, const std::string& name, View x) {
  if (size() == 1) return norm(tape_, prefix, name, x);
  const View by_rank = tape_.buffer(x.count, size());
  tape_.at(prefix + name);
  ranks_.call(Primitive::all_gather, x, by_rank);
  tape_.record([this, x, by_rank] {
    ranks_.call(Primitive::reduce_scatter, tape_.gradient(by_rank), tape_.place_for(x).first);
  });
  const View normed = norm(tape_, prefix, name, swap_axes(tape_, by_rank, size(), tokens_.rows));
  const std::int64_t width = x.count / tokens_.rows;
  const op::Rearrange own{normed,
                          tape_.buffer(x.count),
                          width,
                          {{{tokens_.rows, size() * width, width}}},
                          index() * width};
  tape_.program.add(own);
  tape_.record([this, own] {
    const View d_normed = tape_.place_for(own.from).first;
    tape_.program.add(op::Fill{d_normed, Pattern::constant(0)});
    tape_.program.add(own.transposed(tape_.gradient(own.to), d_normed));
  });
  return own.to;
}

op::Words TensorParallel::words() const {
  const std::int64_t each = ceil_div(tape_.model.vocab, size()), first = each * index();
  return {first, std::clamp<std::int64_t>(tape_.model.vocab - first, 0, each)};
}

void TensorParallel::cross_entropy(op::CrossEntropy loss) {
  if (size() > 1) {
    loss.words = words();
    loss.summaries = tape_.wide_buffer(2 * tokens_.rows * size());
    const View own = loss.summaries.part(index(), size());
    tape_.program.add(op::SummariseLogits{loss.logits, loss.targets, own, loss.words});
    ranks_.call(Primitive::all_gather, own, loss.summaries);
  }
  tape_.program.add(loss);
}

}  // namespace overlap::workloads
