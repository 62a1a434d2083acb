#include "workloads/models/parameters.h"

#include <cmath>

#include "support/units.h"

namespace overlap::workloads {

const ModuleNames& ModuleNames::of(Family family) {
  static const ModuleNames gpt2{
      "GPT",  "transformer.wte", "transformer.wpe", "transformer.h", "ln_1",
      "attn", {"c_attn"},        "c_proj",          "ln_2",          {"c_fc"},
      "act",  "c_proj",          "transformer.ln_f"};
  static const ModuleNames llama{"Llama",
                                 "model.embed_tokens",
                                 "",
                                 "model.layers",
                                 "input_layernorm",
                                 "self_attn",
                                 {"q_proj", "k_proj", "v_proj"},
                                 "o_proj",
                                 "post_attention_layernorm",
                                 {"gate_proj", "up_proj"},
                                 "act_fn",
                                 "down_proj",
                                 "model.norm"};
  return family == Family::gpt2 ? gpt2 : llama;
}

std::vector<Tensor> tensors_of(const Model& model) {
  const ModuleNames& names = ModuleNames::of(model.family);
  const std::int64_t d = model.d_model;
  std::vector<Tensor> tensors;
  int unit = 0;
  const auto linear = [&](const std::string& name, std::int64_t out, std::int64_t in, bool bias) {
    // GPT-2's deviation of 0.02.
    tensors.push_back({name + ".weight", checked_product({out, in}, name), unit,
                       Pattern::uniform(100 + tensors.size(), 0.02 * std::sqrt(3.0))});
    if (bias) tensors.push_back({name + ".bias", out, unit, Pattern::constant(0)});
  };
  const auto norm = [&](const std::string& name) {
    tensors.push_back({name + ".weight", d, unit, Pattern::constant(1)});
    if (model.family == Family::gpt2)
      tensors.push_back({name + ".bias", d, unit, Pattern::constant(0)});
  };

  linear(names.tokens, model.vocab, d, false);
  if (model.family == Family::gpt2) linear(names.positions, model.positions, d, false);
  for (unit = 1; unit <= model.layers; ++unit) {
    const std::string block = names.block(unit - 1) + ".";
    const std::string attention = block + names.attention + ".";
    const std::string mlp = block + "mlp.";
    norm(block + names.attention_norm);
    for (std::size_t i = 0; i < names.qkv.size(); ++i) {
      const std::int64_t heads = names.qkv.size() == 1 ? model.heads + 2 * model.kv_heads
                                 : i == 0              ? model.heads
                                                       : model.kv_heads;
      linear(attention + names.qkv[i], heads * model.head_dim, d, model.qkv_bias);
    }
    linear(attention + names.attention_out, d, model.heads * model.head_dim,
           model.attention_out_bias);
    norm(block + names.mlp_norm);
    for (const std::string& layer : names.mlp_in) linear(mlp + layer, model.ffn, d, model.mlp_bias);
    linear(mlp + names.mlp_out, d, model.ffn, model.mlp_bias);
  }
  unit = 0;
  norm(names.final_norm);
  if (!model.tied_head) linear("lm_head", model.vocab, d, false);
  return tensors;
}

std::int64_t count_parameters(const Model& model) {
  std::int64_t count = 0;
  for (const Tensor& tensor : tensors_of(model)) count += tensor.count;
  return count;
}

void FlatLayout::add(const Tensor& tensor) {
  tensors.push_back(tensor);
  places[tensor.name] = {count, tensor.count};
  count = checked_product({count + round_up(tensor.count, kAlignment)}, "the model");
}

}  // namespace overlap::workloads
