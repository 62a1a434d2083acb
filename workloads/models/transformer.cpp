#include "workloads/models/transformer.h"

#include "support/units.h"

namespace overlap::workloads {

Transformer::Transformer(ProgramBuilder& program, const Training& training, Weights& weights,
                         View clock)
    : program_(program),
      training_(training),
      model_(training.model),
      names_(ModuleNames::of(model_.family)),
      weights_(weights),
      rows_(checked_product({training.batch, training.seq_len}, "--batch-size times --seq-len")),
      clock_(clock),
      outputs_(training.stages()),
      saved_(training.stages()) {
  const std::int64_t count = checked_product({rows_, training.accumulate}, "the batch");
  const auto labels = [&](const char* name, std::uint64_t seed) {
    const View view = program.buffer(name, DType::int32, count);
    program.initialise(view, Pattern::labels(seed, model_.vocab).from(training.rank * count));
    return view;
  };
  tokens_ = labels("tokens", 1);
  targets_ = labels("targets", 2);
  loss_ = program.buffer("loss", accumulator_of(training.dtype), 1);
  if (model_.family == Family::llama) {
    rotary_ = program.buffer("rotary table", loss_.dtype, training.seq_len * model_.head_dim);
    program.prepare(op::RotaryTable{rotary_, model_.head_dim, model_.rope_theta});
  }
}

void Transformer::start_micro_batch(std::int64_t index) { micro_batch_ = index; }

void Transformer::forward(int stage) {
  Saved& saved = saved_[stage] = {.input = stage > 0 ? outputs_[stage - 1] : View{}};
  if (stage + 1 == training_.stages()) return head(saved);
  const std::string block = names_.block((stage - 1) / 2) + ".";
  outputs_[stage] = stage == 0       ? embed()
                    : stage % 2 == 1 ? attend(block, saved)
                                     : mlp(block, saved);
}

void Transformer::backward(int stage) {
  if (stage == 0) return embed_backward(flowing_back_);
  const Saved& saved = saved_[stage];
  const std::string block = names_.block((stage - 1) / 2) + ".";
  flowing_back_ = stage + 1 == training_.stages() ? head_backward(saved)
                  : stage % 2 == 1                ? attend_backward(block, saved, flowing_back_)
                                                  : mlp_backward(block, saved, flowing_back_);
}

void Transformer::forget_gradients(int unit) {
  const std::string prefix = unit == 0 ? "" : names_.block(unit - 1) + ".";
  std::erase_if(written_, [&](const std::string& name) { return name.starts_with(prefix); });
}

View Transformer::activation(std::int64_t width) {
  return program_.buffer("activation", training_.dtype,
                         checked_product({rows_, width}, "an activation"), Role::activation);
}

View Transformer::wide_buffer(std::int64_t count) {
  return program_.buffer("statistics", loss_.dtype, count, Role::activation);
}

std::pair<View, bool> Transformer::gradient(const std::string& name) {
  return {weights_.gradient(name), !written_.insert(name).second};
}

op::Dropout Transformer::dropout(int site) const {
  if (training_.dropout == 0) return {};
  const std::int64_t sample =
      (training_.rank * training_.accumulate + micro_batch_) * training_.batch;
  return {training_.dropout, static_cast<std::uint64_t>(2 * program_.stage + site + 1'000'000),
          sample, clock_.slice(op::Tick::kStep, 1)};
}

op::AttentionShape Transformer::attention_shape() const {
  return {training_.batch, training_.seq_len, model_.heads,
          model_.kv_heads, model_.head_dim,   training_.attention_block};
}

std::string Transformer::head_weight() const {
  return (model_.tied_head ? names_.tokens : "lm_head") + ".weight";
}

View Transformer::linear(const std::string& module, View x, const std::string& weight) {
  at(module);
  const View w = weights_.parameter(weight.empty() ? module + ".weight" : weight);
  const std::int64_t in = x.count / rows_;
  const View y = activation(w.count / in);
  program_.add(op::Gemm{.a = x,
                        .b = w,
                        .c = y,
                        .bias = weights_.parameter(module + ".bias"),
                        .m = rows_,
                        .n = w.count / in,
                        .k = in,
                        .transpose_b = true});
  return y;
}

View Transformer::linear_backward(const std::string& module, View x, View dy, View dx,
                                  const std::string& weight) {
  at(module);
  const std::string name = weight.empty() ? module + ".weight" : weight;
  const std::int64_t in = x.count / rows_;
  const std::int64_t out = dy.count / rows_;
  const auto [dw, add] = gradient(name);
  program_.add(op::Gemm{.a = dy,
                        .b = x,
                        .c = dw,
                        .m = out,
                        .n = in,
                        .k = rows_,
                        .transpose_a = true,
                        .accumulate = add});
  if (weights_.parameter(module + ".bias")) column_sum(module + ".bias", dy);
  const View result = dx ? dx : activation(in);
  program_.add(op::Gemm{.a = dy,
                        .b = weights_.parameter(name),
                        .c = result,
                        .m = rows_,
                        .n = in,
                        .k = out,
                        .accumulate = static_cast<bool>(dx)});
  return result;
}

void Transformer::column_sum(const std::string& tensor, View dy, View x, View stats,
                             std::int64_t width) {
  auto [out, add] = gradient(tensor);
  if (width > 0) out = out.slice(0, width);
  program_.add(op::ColumnSum{
      dy, x, stats, out, wide_buffer(op::ColumnSum::parts(dy.count / out.count) * out.count), add});
}

void Transformer::norm(const std::string& module, Saved& saved) {
  at(module);
  saved.normed = activation(model_.d_model);
  saved.stats = wide_buffer(2 * rows_);
  program_.add(op::Norm{saved.input, weights_.parameter(module + ".weight"),
                        weights_.parameter(module + ".bias"), saved.normed, saved.stats,
                        model_.norm_epsilon});
}

View Transformer::norm_backward(const std::string& module, const Saved& saved, View dy,
                                View d_residual) {
  at(module);
  const bool centred = model_.family == Family::gpt2;
  column_sum(module + ".weight", dy, saved.input, saved.stats);
  if (centred) column_sum(module + ".bias", dy);
  const View dx = activation(model_.d_model);
  program_.add(op::NormBackward{dy, saved.input, weights_.parameter(module + ".weight"),
                                saved.stats, d_residual, dx, centred});
  return dx;
}

void Transformer::rotate(const std::array<View, 3>& qkv, bool inverse) {
  if (!rotary_) return;
  program_.add(op::Rotary{qkv[0], rotary_, model_.heads, model_.head_dim, inverse});
  program_.add(op::Rotary{qkv[1], rotary_, model_.kv_heads, model_.head_dim, inverse});
}

View Transformer::add_residual(const std::string& block, const std::string& branch, View x,
                               View residual) {
  if (training_.dropout > 0) {
    at(block + branch);
    program_.add(op::DropAndAdd{x, residual, x, dropout(0), training_.seq_len * model_.d_model});
  } else {
    at(block.substr(0, block.size() - 1));
    program_.add(op::Pointwise{op::Formula::add, x, x, residual, {}, 1, 1});
  }
  return x;
}

View Transformer::drop_backward(const std::string& module, View dy) {
  if (training_.dropout == 0) return dy;
  at(module);
  const View dx = activation(model_.d_model);
  program_.add(op::DropAndAdd{dy, {}, dx, dropout(0), training_.seq_len * model_.d_model});
  return dx;
}

View Transformer::embed() {
  at(names_.tokens);
  const View x = activation(model_.d_model);
  program_.add(op::Embed{tokens_.slice(micro_batch_ * rows_, rows_),
                         weights_.parameter(names_.tokens + ".weight"), x});
  if (const View positions = weights_.parameter(names_.positions + ".weight")) {
    at(names_.positions);
    program_.add(op::AddPositions{positions.slice(0, training_.seq_len * model_.d_model), x,
                                  model_.d_model});
  }
  at(names_.tokens);
  if (training_.dropout > 0)
    program_.add(op::DropAndAdd{x, {}, x, dropout(0), training_.seq_len * model_.d_model});
  return x;
}

void Transformer::embed_backward(View dy) {
  dy = drop_backward(names_.tokens, dy);
  if (model_.family == Family::gpt2) {
    at(names_.positions);
    column_sum(names_.positions + ".weight", dy, {}, {}, training_.seq_len * model_.d_model);
  }
  at(names_.tokens);
  const auto [table, add] = gradient(names_.tokens + ".weight");
  if (!add) program_.add(op::Fill{table, Pattern::constant(0)});
  program_.add(
      op::EmbedBackward{tokens_.slice(micro_batch_ * rows_, rows_), dy, table, model_.d_model});
}

View Transformer::attend(const std::string& block, Saved& saved) {
  const std::string module = block + names_.attention;
  norm(block + names_.attention_norm, saved);
  for (std::size_t i = 0; i < names_.qkv.size(); ++i)
    saved.inner[i] = linear(module + "." + names_.qkv[i], saved.normed);
  at(module);
  rotate(saved.inner, false);
  const op::AttentionShape shape = attention_shape();
  saved.mixed = activation(model_.heads * model_.head_dim);
  if (training_.fused_attention) saved.log_sums = wide_buffer(rows_ * model_.heads);
  const auto& [q, k, v] = saved.inner;
  program_.add(op::Attention{
      q, k, v, saved.mixed, wide_buffer(shape.score_count()),
      program_.buffer("attention weights", training_.dtype, shape.score_count(), Role::activation),
      shape, dropout(1), saved.log_sums});
  return add_residual(block, names_.attention,
                      linear(module + "." + names_.attention_out, saved.mixed), saved.input);
}

View Transformer::attend_backward(const std::string& block, const Saved& saved, View dy) {
  const std::string module = block + names_.attention;
  const View d_mixed =
      linear_backward(module + "." + names_.attention_out, saved.mixed, drop_backward(module, dy));
  at(module);
  std::array<View, 3> d;
  for (std::size_t i = 0; i < names_.qkv.size(); ++i)
    d[i] = activation(saved.inner[i].count / rows_);
  const op::AttentionShape shape = attention_shape();
  const auto& [q, k, v] = saved.inner;
  program_.add(op::AttentionBackward{
      q, k, v, d_mixed, d[0], d[1], d[2],
      wide_buffer(
          std::max(2 * shape.score_count(), saved.log_sums ? shape.fused_scratch_count() : 0)),
      program_.buffer("attention weights", training_.dtype, 2 * shape.score_count(),
                      Role::activation),
      shape, dropout(1), saved.log_sums, saved.log_sums ? saved.mixed : View{}});
  rotate(d, true);
  View d_normed;
  for (std::size_t i = names_.qkv.size(); i-- > 0;)
    d_normed = linear_backward(module + "." + names_.qkv[i], saved.normed, d[i], d_normed);
  return norm_backward(block + names_.attention_norm, saved, d_normed, dy);
}

View Transformer::mlp(const std::string& block, Saved& saved) {
  const std::string module = block + "mlp.";
  norm(block + names_.mlp_norm, saved);
  for (std::size_t i = 0; i < names_.mlp_in.size(); ++i)
    saved.inner[i] = linear(module + names_.mlp_in[i], saved.normed);
  at(module + names_.activation);
  saved.mixed = activation(model_.ffn);
  program_.add(op::Activate{saved.inner[1] ? op::Activation::swiglu : op::Activation::gelu,
                            saved.inner[0], saved.inner[1], saved.mixed});
  return add_residual(block, "mlp", linear(module + names_.mlp_out, saved.mixed), saved.input);
}

View Transformer::mlp_backward(const std::string& block, const Saved& saved, View dy) {
  const std::string module = block + "mlp.";
  const View d_mixed =
      linear_backward(module + names_.mlp_out, saved.mixed, drop_backward(block + "mlp", dy));
  at(module + names_.activation);
  const std::array d{d_mixed, saved.inner[1] ? activation(model_.ffn) : View{}};
  program_.add(op::ActivateBackward{saved.inner[1] ? op::Activation::swiglu : op::Activation::gelu,
                                    saved.inner[0], saved.inner[1], d[0], d[1]});
  View d_normed;
  for (std::size_t i = names_.mlp_in.size(); i-- > 0;)
    d_normed = linear_backward(module + names_.mlp_in[i], saved.normed, d[i], d_normed);
  return norm_backward(block + names_.mlp_norm, saved, d_normed, dy);
}

void Transformer::head(Saved& saved) {
  norm(names_.final_norm, saved);
  const View logits = saved.inner[0] = linear("lm_head", saved.normed, head_weight());
  at("loss");
  // Collectives sum, so the mean over the ranks is taken here.
  const double own_rows = static_cast<double>(rows_) * training_.accumulate;
  const View losses = wide_buffer(rows_);
  program_.add(op::CrossEntropy{logits, targets_.slice(micro_batch_ * rows_, rows_), losses,
                                loss_scale() / own_rows / training_.ranks});
  program_.add(
      op::Total{.x = losses, .out = loss_, .scale = 1 / own_rows, .accumulate = micro_batch_ > 0});
}

View Transformer::head_backward(const Saved& saved) {
  return norm_backward(names_.final_norm, saved,
                       linear_backward("lm_head", saved.normed, saved.inner[0], {}, head_weight()),
                       {});
}

}  // namespace overlap::workloads
