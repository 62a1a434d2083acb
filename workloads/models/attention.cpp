// The Transformer's attention.

#include "workloads/models/transformer.h"

namespace overlap::workloads {

void Transformer::rotate(View x, std::int64_t heads, std::int64_t head_dim) {
  if (!rotary_) return;
  const auto turn = [=, this](View view, bool inverse) {
    const std::int64_t parts = std::ssize(tokens_.part_starts), rotated = model_.rotary_dim();
    for (std::int64_t part = 0; part < parts; ++part) {
      const View angles =
          rotary_.slice(tokens_.part_starts[part] * rotated, tokens_.part_length * rotated);
      program_.add(op::Rotary{view.part(part, parts), angles, heads, head_dim, inverse, rotated});
    }
  };
  turn(x, false);
  tape_.record([this, turn, x] { turn(tape_.gradient(x), true); });
}

View Transformer::norm_and_rotate(const std::string& module, const char* norm_name, View x,
                                  std::int64_t heads) {
  if (model_.qk_norm == QkNorm::each_head) x = norm(tape_, module + ".", norm_name, x);
  if (model_.qk_norm == QkNorm::all_heads) x = tensor_.norm_across(module + ".", norm_name, x);
  tape_.at(module);
  rotate(x, heads / tensor_.size(), model_.head_dim);
  return x;
}

Transformer::Heads Transformer::project(const std::string& module, View x) {
  const auto layer = [&](const std::string& name) {
    return Linear{module + "." + name, model_.d_model};
  };
  const auto& [q_name, k_name, v_name] = names_.qkv;
  if (model_.joined_qkv) return {linear(tape_, layer(q_name.substr(0, q_name.find(':'))), x)};
  // Where keys and values travel, the queries are made meanwhile.
  const bool queries_last = context_.size() > 1;
  std::vector<Linear> first{layer(k_name), layer(v_name)};
  if (!queries_last) first.insert(first.begin(), layer(q_name));
  const auto input = tensor_.input(x);
  const std::vector<View> made = tensor_.split_by_outputs(input, first);
  Heads heads{.k = norm_and_rotate(module, "k_norm", made[made.size() - 2], model_.kv_heads),
              .v = made.back()};
  heads.all_v = context_.gather(heads.v);
  heads.all_k = context_.gather(heads.k);
  const View q = queries_last ? tensor_.split_by_outputs(input, {layer(q_name)})[0] : made[0];
  heads.q = norm_and_rotate(module, "q_norm", q, model_.heads);
  return heads;
}

/// A head's rotary part comes first. That of the keys is the same for all heads.
Transformer::Heads Transformer::project_latent(const std::string& module, View x) {
  const std::string prefix = module + ".";
  const Latent& latent = *model_.latent;
  const std::int64_t count = model_.heads / tensor_.size(), size = model_.head_dim;
  const std::int64_t rotary = model_.rotary_dim(), rest = size - rotary, rows = tokens_.rows;
  const auto narrow = [&](const char* name) {
    return linear(tape_, {prefix + name, model_.d_model}, x);
  };

  const View common = tensor_.enter(narrow("kv_a_proj_with_mqa:rotary"));
  tape_.at(module);
  rotate(common, 1, rotary);
  const View keys = norm(tape_, prefix, "kv_a_layernorm", narrow("kv_a_proj_with_mqa:latent"));
  const std::vector<View> made = tensor_.split_by_outputs(
      tensor_.input(keys),
      {{prefix + "kv_b_proj:k", latent.key_rank}, {prefix + "kv_b_proj:v", latent.key_rank}});
  Heads heads{.k = tape_.buffer(rows * count, size), .v = made[1]};
  tape_.at(module);
  for (const op::Rearrange& part :
       {op::Rearrange{
            common, heads.k, rotary, {{{}, {rows, rotary, count * size}, {count, 0, size}}}},
        op::Rearrange{made[0], heads.k, rest, {{{rows * count, rest, size}}}, 0, rotary}}) {
    program_.add(part);
    tape_.record([this, part] {
      program_.add(part.transposed(tape_.gradient(part.to), tape_.place_for(part.from).first));
    });
  }
  heads.all_v = context_.gather(heads.v);
  heads.all_k = context_.gather(heads.k);

  const bool direct = latent.query_rank == 0;
  const View queries = direct ? x : norm(tape_, prefix, "q_a_layernorm", narrow("q_a_proj"));
  const Linear widen{prefix + (direct ? "q_proj" : "q_b_proj"),
                     direct ? model_.d_model : latent.query_rank};
  heads.q = tensor_.split_by_outputs(tensor_.input(queries), {widen})[0];
  tape_.at(module);
  rotate(heads.q, count, size);
  return heads;
}

/// An op for each of the rank's parts of a sequence, with no keys and no buffers yet.
std::vector<op::Attention> Transformer::attention_core(const Heads& heads, std::int64_t window) {
  op::Attention core{.shape = {training_.batch, training_.seq_len, model_.heads / tensor_.size(),
                               model_.kv_heads / tensor_.size(), model_.head_dim,
                               training_.attention_block, model_.latent ? model_.value_dim() : 0},
                     .dropout = dropout(1)};
  core.shape.window = window;
  core.dropout.first_head = tensor_.index() * core.shape.heads;
  core.dropout.all_heads = model_.heads;
  std::vector<op::Attention> parts(tokens_.part_starts.size(), core);
  for (std::int64_t i = 0; i < std::ssize(parts); ++i) {
    parts[i].q = heads.q.part(i, std::ssize(parts));
    parts[i].shape.first_query = tokens_.part_starts[i];
    if (parts.size() > 1) parts[i].shape.queries = tokens_.part_length;
  }
  return parts;
}

/// Adds the ops, with new buffers. Their outputs are the parts of one.
void Transformer::attend(std::vector<op::Attention>& parts, const Heads& heads) {
  const op::AttentionShape& shape = parts[0].shape;
  const View mixed = tape_.buffer(tokens_.rows, shape.heads * shape.value_size());
  const View k = context_.in_order(heads.all_k), v = context_.in_order(heads.all_v);
  for (std::int64_t i = 0; i < std::ssize(parts); ++i) {
    op::Attention& part = parts[i];
    std::tie(part.k, part.v, part.out) = std::tuple(k, v, mixed.part(i, std::ssize(parts)));
    if (training_.fused_attention)
      part.log_sums = tape_.wide_buffer(part.out.count / shape.value_size());
    part.scores = tape_.wide_buffer(shape.score_count());
    part.weights = tape_.buffer(shape.score_count());
    program_.add(part);
  }
}

void Transformer::attend_backward(const std::vector<op::Attention>& parts, const Heads& heads,
                                  View d_mixed) {
  const std::int64_t count = std::ssize(parts);
  const View dq = tape_.place_for(heads.q).first;
  std::array<View, 2> sums;
  for (std::int64_t i = 0; i < count; ++i) {
    const op::Attention& part = parts[i];
    const op::AttentionShape& shape = part.shape;
    std::array<View, 2> d;
    if (part.k) d = {context_.blank_gradient(part.k), context_.blank_gradient(part.v)};
    const std::int64_t scratch =
        std::max(2 * shape.score_count(), part.log_sums ? shape.fused_scratch_count() : 0);
    program_.add(op::AttentionBackward{part.q, part.k, part.v, d_mixed.part(i, count),
                                       dq.part(i, count), d[0], d[1], tape_.wide_buffer(scratch),
                                       tape_.buffer(2 * shape.score_count()), shape, part.dropout,
                                       part.log_sums, part.log_sums ? part.out : View{}});
    for (int j = 0; j < 2 && i > 0; ++j)
      program_.add(op::Pointwise{op::Formula::add, d[j], d[j], sums[j], {}, 1, 1});
    sums = d;
  }
  if (!heads.k) return;
  tape_.give(heads.k, context_.scatter(sums[0]));
  tape_.give(heads.v, context_.scatter(sums[1]));
}

View Transformer::attention(const std::string& module, View x, std::int64_t window) {
  tape_.at(module);
  struct Kept {
    Heads heads;
    std::vector<op::Attention> parts;
  };
  const auto kept =
      std::make_shared<Kept>(Kept{model_.latent ? project_latent(module, x) : project(module, x)});
  const auto output = [kept] {
    const View first = kept->parts[0].out;
    return first.slice(0, first.count * std::ssize(kept->parts));
  };
  const bool recomputes = training_.layout.recompute == Recompute::selective;
  tape_.at(module);
  kept->parts = attention_core(kept->heads, window);
  attend(kept->parts, kept->heads);
  const View mixed = output();
  tape_.record([this, kept, mixed, recomputes] {
    if (!recomputes) {
      const View k = context_.in_order(kept->heads.all_k), v = context_.in_order(kept->heads.all_v);
      for (op::Attention& part : kept->parts) std::tie(part.k, part.v) = std::tie(k, v);
    }
    attend_backward(kept->parts, kept->heads, tape_.gradient(mixed));
  });
  const View y = tensor_.split_by_inputs(
      {module + "." + names_.attention_out, mixed.count / tokens_.rows}, mixed);

  // Only this rank's keys and values were kept. The others' come back beside the last layer.
  tape_.at(module);
  tape_.record([this, kept, output, mixed, recomputes] {
    kept->heads.all_k = context_.gather(kept->heads.k, /*again=*/true);
    kept->heads.all_v = context_.gather(kept->heads.v, /*again=*/true);
    if (!recomputes) return;
    program_.pass = Pass::recompute;
    attend(kept->parts, kept->heads);
    program_.pass = Pass::backward;
    tape_.recomputed(mixed, output());
  });
  return y;
}

}  // namespace overlap::workloads
