#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "program/model_ops.h"
#include "support/json.h"

/// A family of models, such as GPT-2 or Llama, as its file describes it. The files that come with
/// the program are in workloads/family, and docs/models.md has their keys.
namespace overlap::workloads {

/// A family's module names, as in Hugging Face's models. The defaults are Llama's. Layers that are
/// one module there and several here share its name, up to a colon.
struct ModuleNames {
  std::string root = "Model", tokens = "model.embed_tokens", blocks = "model.layers";
  std::string positions;  ///< empty where they are rotary, and not learned
  /// Before and after each branch. Empty where there is none.
  std::string attention_norm = "input_layernorm", after_attention_norm;
  std::string mlp_norm = "post_attention_layernorm", after_mlp_norm;
  std::string attention = "self_attn";
  std::array<std::string, 3> qkv{"q_proj", "k_proj", "v_proj"};
  std::string attention_out = "o_proj";
  std::string gate = "gate_proj", up = "up_proj", activation = "act_fn", down = "down_proj";
  std::string mixture = "mlp", final_norm = "model.norm", head = "lm_head";

  std::string block(std::int64_t layer) const { return blocks + "." + std::to_string(layer); }
};

/// What the models of one `model_type` have in common.
struct Family {
  std::string name;
  std::vector<std::string> types;  ///< the `model_type`s of its configs
  ModuleNames modules;
  op::Activation activation = op::Activation::swiglu;
  std::vector<std::string> hidden_acts;  ///< the names that a config may give that
  /// By part: a number, true or false, or a list of the config's keys that may hold it.
  Json parts;
  /// By key of the config: what holds where it is silent. Within a multimodal config,
  /// `transformers` also leaves out the sizes that are the second.
  Json defaults, nested_defaults;
  Json counted;                      ///< tensors that are counted and not run
  std::vector<std::string> refused;  ///< keys that turn on something that is not modelled
  std::vector<std::string> omissions;
};

/// Errors name `source` and the key.
std::shared_ptr<const Family> family_from_json(const Json& json, const std::string& source);

/// Those that come with the program.
const std::vector<std::shared_ptr<const Family>>& families();
/// The one with this `model_type`, or null.
std::shared_ptr<const Family> family_of(const std::string& type);

}  // namespace overlap::workloads
