#include "workloads/models/parameters.h"

#include <algorithm>
#include <cmath>

#include "support/units.h"

namespace overlap::workloads {
namespace {

class TensorList {
 public:
  explicit TensorList(const Model& model) : model_(model), names_(model.modules()) {
    linear(names_.tokens, model.vocab, d_, Split::outputs);
    if (model.learns_positions()) linear(names_.positions, model.positions, d_, Split::whole);
    for (Tensor& tensor : all) tensor.at_input = true;
    all[0].at_output = model.tied_head;
    for (unit_ = 1; unit_ <= model.layers; ++unit_) block(unit_ - 1);
    unit_ = 0;
    const std::size_t first = all.size();
    norm("", names_.final_norm, d_);
    if (!model.tied_head) linear(names_.head, model.vocab, d_, Split::outputs);
    if (model.head_bias) bias(names_.head, model.vocab, Split::outputs);
    for (std::size_t i = first; i < all.size(); ++i) all[i].at_output = true;
  }

  std::vector<Tensor> all;

 private:
  void add(Tensor tensor) {
    all.push_back(std::move(tensor));
    ++seed_;
  }

  void bias(const std::string& name, std::int64_t count, Split split) {
    add({name + ".bias", count, unit_, Pattern::constant(0), split});
  }

  void linear(const std::string& name, std::int64_t out, std::int64_t in, Split split,
              bool biased = false, std::int64_t experts = 0) {
    // GPT-2's deviation of 0.02.
    add({name + ".weight", checked_product({out, in, std::max<std::int64_t>(experts, 1)}, name),
         unit_, Pattern::uniform(seed_, 0.02 * std::sqrt(3.0)), split, in, experts});
    if (biased) bias(name, out, split == Split::inputs ? Split::whole : split);
  }

  void norm(const std::string& prefix, const std::string& name, std::int64_t width,
            Split split = Split::by_token) {
    if (name.empty()) return;
    add({prefix + name + ".weight", width, unit_, Pattern::constant(1), split});
    if (model_.layer_norm) bias(prefix + name, width, split);
  }

  /// Parts of one module have the values that they would have as one matrix.
  void queries_keys_and_values(const std::string& prefix) {
    const std::int64_t q = model_.heads * model_.head_dim, kv = model_.kv_heads * model_.head_dim;
    const std::size_t colon = names_.qkv[0].find(':');
    if (model_.joined_qkv)
      return linear(prefix + names_.qkv[0].substr(0, colon), q + 2 * kv, d_, Split::outputs,
                    model_.qkv_bias);
    const std::uint64_t first_seed = seed_;
    for (int i = 0; i < 3; ++i) {
      if (colon != std::string::npos) seed_ = first_seed;
      const std::size_t weight = all.size();
      linear(prefix + names_.qkv[i], i == 0 ? q : kv, d_, Split::outputs, model_.qkv_bias);
      if (colon != std::string::npos && i > 0) all[weight].initial.base = (q + (i - 1) * kv) * d_;
    }
    if (model_.qk_norm == QkNorm::none) return;
    const bool each = model_.qk_norm == QkNorm::each_head;
    norm(prefix, "q_norm", each ? model_.head_dim : q, Split::by_head);
    norm(prefix, "k_norm", each ? model_.head_dim : kv, Split::by_head);
  }

  void latent_projections(const std::string& prefix) {
    const auto& [query_rank, key_rank, value_dim] = *model_.latent;
    const std::int64_t heads = model_.heads, rotary = model_.rotary_dim();
    if (query_rank > 0) {
      linear(prefix + "q_a_proj", query_rank, d_, Split::by_token);
      norm(prefix, "q_a_layernorm", query_rank);
    }
    linear(prefix + (query_rank > 0 ? "q_b_proj" : "q_proj"), heads * model_.head_dim,
           query_rank > 0 ? query_rank : d_, Split::outputs);
    linear(prefix + "kv_a_proj_with_mqa:latent", key_rank, d_, Split::by_token);
    linear(prefix + "kv_a_proj_with_mqa:rotary", rotary, d_, Split::by_token);
    norm(prefix, "kv_a_layernorm", key_rank);
    linear(prefix + "kv_b_proj:k", heads * (model_.head_dim - rotary), key_rank, Split::outputs);
    linear(prefix + "kv_b_proj:v", heads * value_dim, key_rank, Split::outputs);
  }

  void mlp(const std::string& prefix, std::int64_t width, bool biased, std::int64_t experts = 0) {
    if (model_.gated()) linear(prefix + names_.gate, width, d_, Split::outputs, biased, experts);
    linear(prefix + names_.up, width, d_, Split::outputs, biased, experts);
    linear(prefix + names_.down, d_, width, Split::inputs, biased, experts);
  }

  void block(std::int64_t layer) {
    const std::string prefix = names_.block(layer) + ".";
    const std::string attention = prefix + names_.attention + ".";
    norm(prefix, names_.attention_norm, d_);
    model_.latent ? latent_projections(attention) : queries_keys_and_values(attention);
    linear(attention + names_.attention_out, d_, model_.heads * model_.value_dim(), Split::inputs,
           model_.attention_out_bias);
    norm(prefix, names_.after_attention_norm, d_);
    norm(prefix, names_.mlp_norm, d_);
    if (const Experts& experts = model_.experts; model_.has_experts(layer)) {
      const std::string mixture = prefix + names_.mixture + ".";
      linear(mixture + "gate", experts.count, d_, Split::by_token, experts.router_bias);
      if (experts.shared_width() > 0)
        mlp(mixture + "shared_experts.", experts.shared_width(), false);
      mlp(mixture + "experts.", experts.ffn, false, experts.count);
    } else {
      mlp(prefix + "mlp.", model_.ffn, model_.mlp_bias);
    }
    norm(prefix, names_.after_mlp_norm, d_);
    for (const CountedTensor& tensor : model_.counted) counted(prefix, layer, tensor);
  }

  void counted(const std::string& prefix, std::int64_t layer, const CountedTensor& tensor) {
    if ((tensor.only_with_experts && !model_.has_experts(layer)) ||
        std::ranges::binary_search(tensor.except_layers, layer))
      return;
    std::int64_t count = tensor.factor;
    for (const std::string& size : tensor.sizes)
      count = checked_product({count, model_.size(size).value()}, tensor.name);
    if (count > 0) add({prefix + tensor.name, count, unit_, Pattern::constant(0)});
  }

  const Model& model_;
  const ModuleNames& names_;
  const std::int64_t d_ = model_.d_model;
  int unit_ = 0;
  std::uint64_t seed_ = 100;
};

}  // namespace

std::vector<Tensor> tensors_of(const Model& model) { return TensorList(model).all; }

std::int64_t count_parameters(const Model& model) {
  std::int64_t count = 0;
  for (const Tensor& tensor : tensors_of(model))
    count = checked_product({count + tensor.count}, "the model");
  return count;
}

void FlatLayout::add(const Tensor& tensor) {
  tensors.push_back(tensor);
  places[tensor.name] = {count, tensor.count};
  count = checked_product({count + round_up(tensor.count, kAlignment)}, "the model");
}

}  // namespace overlap::workloads
