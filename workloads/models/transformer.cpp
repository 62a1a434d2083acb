#include "workloads/models/transformer.h"

#include <cmath>

#include "support/units.h"
#include "workloads/parallel/expert_parallel.h"

namespace overlap::workloads {

Transformer::Transformer(ProgramBuilder& program, const Training& training, Weights& weights,
                         const GroupStream& tensor_ranks, View clock)
    : tape_(program, training, weights),
      program_(program),
      training_(training),
      model_(training.model),
      names_(model_.modules()),
      tokens_(training),
      tensor_(tape_, tokens_, tensor_ranks, tokens_.own_rows < tokens_.rows),
      expert_tensor_(training.mesh().etp == training.layout.tp
                         ? tensor_
                         : TensorParallel(tape_, tokens_,
                                          GroupStream::along(program, training, Axis::etp, "etp"),
                                          true)),
      context_(tape_, tokens_, GroupStream::along(program, training, Axis::cp, "cp")),
      expert_ranks_(GroupStream::along(program, training, Axis::ep, "ep")),
      clock_(clock) {
  const auto random_labels = [&](const char* name, std::uint64_t seed) {
    const View view = program.buffer(name, DType::int32, tokens_.rows * training.accumulate);
    for (std::int64_t index = 0; index < training.accumulate; ++index) {
      for (const Run& run : tokens_.runs(index))
        program.initialise(view.slice(index * tokens_.rows + run.row, run.count),
                           Pattern::labels(seed, model_.vocab).from(run.token));
    }
    return view;
  };
  inputs_ = random_labels("tokens", 1);
  targets_ = random_labels("targets", 2);
  loss_ = program.buffer("loss", accumulator_of(training.dtype), 1);
  program.initialise(loss_, Pattern::constant(0));
  if (model_.rotary_dim() > 0) {
    rotary_ = program.buffer("rotary table", loss_.dtype, training.seq_len * model_.rotary_dim());
    program.prepare(op::RotaryTable{rotary_, model_.rotary_dim(), model_.rope_theta});
  }
}

View Transformer::forward(int sublayer, std::int64_t micro_batch, View input) {
  micro_batch_ = micro_batch;
  const View output = sublayer == 0                           ? embed()
                      : sublayer + 1 == training_.sublayers() ? head(input)
                                                              : block(sublayer, input);
  recorded_[{micro_batch, sublayer}] = {input, output, tape_.take()};
  return output;
}

View Transformer::backward(int sublayer, std::int64_t micro_batch, View d_output) {
  const auto done = recorded_.extract({micro_batch, sublayer});
  const auto& [input, output, recording] = done.mapped();
  // The loss has left their gradient in the logits.
  return tape_.play_back(recording, input, output,
                         sublayer + 1 == training_.sublayers() ? output : d_output);
}

op::Dropout Transformer::dropout(int site) const {
  if (training_.dropout == 0) return {};
  const int per_sublayer = model_.parallel_residual ? 3 : 2;
  return {training_.dropout,
          static_cast<std::uint64_t>(per_sublayer * program_.sublayer + site + 1'000'000),
          tokens_.runs(micro_batch_)[0].token / training_.seq_len,
          clock_.slice(op::Tick::kStep, 1)};
}

View Transformer::drop_and_add(int site, View x, View residual) {
  if (training_.dropout == 0) return residual ? add(tape_, x, residual) : x;
  const auto drop = [this, mask = dropout(site), runs = tokens_.own_runs(micro_batch_)](
                        View from, View added, View to) {
    for (const Run& run : runs) {
      const auto rows = [&](View view) {
        return view.slice(run.row * model_.d_model, run.count * model_.d_model);
      };
      op::Dropout own = mask;
      own.first_sample = run.token;
      program_.add(op::DropAndAdd{rows(from), rows(added), rows(to), own, model_.d_model});
    }
  };
  drop(x, residual, x);
  tape_.record([this, drop, x, residual] {
    const View dy = tape_.take_gradient(x);
    drop(dy, {}, tape_.place_for(x).first);
    if (residual) tape_.give(residual, dy);
  });
  return x;
}

View Transformer::embed() {
  const std::string table = names_.tokens + ".weight";
  const View words = labels(inputs_), terms = tape_.buffer(tokens_.rows, model_.d_model);
  tape_.at(names_.tokens);
  program_.add(op::Embed{words, tape_.weights.parameter(table), terms, tensor_.words().first});
  tape_.record([this, table, words, terms] {
    const auto [d_table, add] = tape_.weights.gradient(table);
    if (!add) program_.add(op::Fill{d_table, Pattern::constant(0)});
    program_.add(op::EmbedBackward{words, tape_.gradient(terms), d_table, model_.d_model,
                                   tensor_.words().first});
  });
  if (model_.learns_positions()) add_positions(terms);
  tape_.at(names_.tokens);
  const View x = tensor_.leave(terms);
  if (model_.scaled_embedding) {
    const auto scale = [this](View view) {
      program_.add(
          op::Pointwise{op::Formula::scale, view, view, {}, {}, std::sqrt(model_.d_model)});
    };
    scale(x);
    tape_.record([this, scale, x] { scale(tape_.gradient(x)); });
  }
  return drop_and_add(0, x, {});
}

void Transformer::add_positions(View x) {
  const std::string table = names_.positions + ".weight";
  const std::int64_t parts = std::ssize(tokens_.part_starts);
  const auto rows = [this](View all, std::int64_t part) {
    return all.slice(tokens_.part_starts[part] * model_.d_model,
                     tokens_.part_length * model_.d_model);
  };
  tape_.at(names_.positions);
  // The ranks' terms of the embedding are still to be summed.
  for (std::int64_t part = 0; part < parts && tensor_.index() == 0; ++part)
    program_.add(op::AddPositions{rows(tape_.weights.parameter(table), part), x.part(part, parts),
                                  model_.d_model});
  tape_.record([this, table, rows, x, parts] {
    const auto [d_table, add] = tape_.weights.gradient(table);
    // Rows that this rank does not write may hold what a collective left there.
    if (!add && (parts > 1 || training_.shards_only_optimizer()))
      program_.add(op::Fill{d_table, Pattern::constant(0)});
    for (std::int64_t part = 0; part < parts; ++part)
      column_sum(tape_, {rows(d_table, part), add}, tape_.gradient(x).part(part, parts));
  });
}

View Transformer::block(int sublayer, View x) {
  const std::int64_t layer = training_.layer_of(sublayer);
  const std::string prefix = names_.block(layer) + ".";
  const auto join = [&](const std::string& branch, int site, View y, View residual) {
    tape_.at(training_.dropout > 0 ? prefix + branch : names_.block(layer));
    return drop_and_add(site, y, residual);
  };
  View normed = x, residual = x;
  if (model_.parallel_residual || sublayer % 2 == 1) {
    normed = norm(tape_, prefix, names_.attention_norm, x);
    const View y = attention(prefix + names_.attention, normed, training_.window_of(layer));
    residual = join(names_.attention, 0, norm(tape_, prefix, names_.after_attention_norm, y), x);
    if (!model_.parallel_residual) return residual;
  }
  if (!names_.mlp_norm.empty()) normed = norm(tape_, prefix, names_.mlp_norm, x);
  const bool mixes = model_.has_experts(layer);
  const std::string module = mixes ? names_.mixture : "mlp";
  const auto shared = [&] { return mlp(prefix + module + ".shared_experts", normed); };
  const View y = mixes ? mixture_of_experts(tape_, tokens_, expert_tensor_, expert_ranks_,
                                            {prefix + module, micro_batch_, shared}, normed)
                       : mlp(prefix + module, normed);
  return join(module, model_.parallel_residual ? 2 : 0,
              norm(tape_, prefix, names_.after_mlp_norm, y), residual);
}

View Transformer::mlp(const std::string& module, View x) {
  const std::string prefix = module + ".";
  tape_.at(module);
  const View mixed =
      activate(tape_, prefix + names_.activation,
               tensor_.split_by_outputs(tensor_.input(x), mlp_inputs(model_, prefix)));
  return tensor_.split_by_inputs({prefix + names_.down, mixed.count / tokens_.rows}, mixed);
}

View Transformer::head(View x) {
  const View normed = norm(tape_, "", names_.final_norm, x);
  const Linear layer{.module = names_.head,
                     .in = model_.d_model,
                     .weight = (model_.tied_head ? names_.tokens : names_.head) + ".weight"};
  tape_.at(names_.head);
  const View logits = tensor_.split_by_outputs(tensor_.input(normed), {layer})[0];
  tape_.at("loss");
  // Collectives sum, so the mean over the ranks is taken here. Only the last stage has a loss.
  const double own_rows = static_cast<double>(tokens_.rows) * training_.accumulate;
  const Mesh mesh = training_.mesh();
  const View losses = tape_.wide_buffer(tokens_.rows);
  tensor_.cross_entropy(
      {logits, labels(targets_), losses, loss_scale() / own_rows / mesh.size(Axis::replicas)});
  program_.add(op::Total{
      .x = losses, .out = loss_, .scale = mesh.pp / own_rows, .accumulate = micro_batch_ > 0});
  return logits;
}

}  // namespace overlap::workloads
