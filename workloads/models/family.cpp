#include "workloads/models/family.h"

#include <algorithm>
#include <set>

#include "support/data_files.h"
#include "support/text.h"

namespace overlap::workloads {
namespace {

/// Every part, with the key that holds it unless the family says otherwise.
const Json& usual_parts() {
  static const Json parts = Json::parse(R"({
      "layers": "num_hidden_layers", "d_model": "hidden_size", "vocab": "vocab_size",
      "heads": "num_attention_heads", "kv_heads": "num_key_value_heads", "head_dim": "head_dim",
      "ffn": "intermediate_size", "ffn_ratio": null, "hidden_act": "hidden_act",
      "tied_head": "tie_word_embeddings", "positions": null, "scaled_embedding": null,
      "layer_norm": null, "norm_epsilon": "rms_norm_eps", "parallel_residual": null,
      "qkv_bias": null, "attention_out_bias": null, "mlp_bias": null, "head_bias": null,
      "rope_theta": "rope_theta", "rotary_share": "partial_rotary_factor",
      "qk_norm": null, "qk_norm_across_heads": null,
      "window": null, "use_window": null, "layer_types": "layer_types",
      "full_attention_every": null, "first_window_layer": null,
      "query_rank": null, "key_rank": null, "value_dim": null, "rotary_dim": null,
      "unrotated_dim": null,
      "experts": null, "top_k": "num_experts_per_tok", "expert_ffn": null, "router_bias": null,
      "shared_experts": null, "shared_ffn": null, "mlp_layer_types": null, "expert_layers": null,
      "dense_layers": null, "first_expert_layer": null, "last_expert_layer": null,
      "expert_layer_step": null, "expert_layer_freq": null})");
  return parts;
}

std::vector<std::string> keys_in(const Json& object) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object.items()) keys.push_back(key);
  return keys;
}

/// One text counts as a list of one.
std::vector<std::string> texts_in(const Json& value, const std::string& key) {
  std::vector<std::string> texts;
  for (const Json& text : value) {
    if (!text.is_string() || value.is_object())
      throw bad_input("{} must be a text, or a list of them", key);
    texts.push_back(text);
  }
  return texts;
}

Json object_at(const Json& json, const char* key) {
  const Json& value = field(json, key);
  if (!value.is_null() && !value.is_object()) throw bad_input("{} must be an object", key);
  return value.is_null() ? Json::object() : value;
}

Json parts_from(const Json& given) {
  Json parts = usual_parts();
  Fields(given, keys_in(parts)).refuse_others();
  parts.update(given);
  for (const std::string& part : keys_in(parts)) {
    if (parts[part].is_string() || parts[part].is_structured())
      parts[part] = texts_in(parts[part], part);
  }
  return parts;
}

/// Tensors are known by their names, so two modules of one parent cannot share one.
void require_distinct(const std::vector<std::string>& names) {
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (!name.empty() && !seen.insert(name).second)
      throw bad_input("two of its modules are called {}", name);
  }
}

ModuleNames modules_from(const Json& given) {
  ModuleNames names;
  std::vector<std::string> known;
  const auto take = [&](const char* key, std::string& name, bool may_be_absent = false) {
    known.emplace_back(key);
    if (!given.contains(key)) return;
    name = text_at(given, key);
    if (name.empty() && !(may_be_absent && given[key].is_null()))
      throw bad_input("the module {} must be a name{}", key, may_be_absent ? ", or null" : "");
  };
  take("root", names.root);
  take("tokens", names.tokens);
  take("positions", names.positions, true);
  take("blocks", names.blocks);
  take("attention_norm", names.attention_norm, true);
  take("after_attention_norm", names.after_attention_norm, true);
  take("mlp_norm", names.mlp_norm, true);
  take("after_mlp_norm", names.after_mlp_norm, true);
  take("attention", names.attention);
  take("q", names.qkv[0]);
  take("k", names.qkv[1]);
  take("v", names.qkv[2]);
  take("attention_out", names.attention_out);
  take("gate", names.gate);
  take("up", names.up);
  take("activation", names.activation);
  take("down", names.down);
  take("mixture", names.mixture);
  take("final_norm", names.final_norm);
  take("head", names.head);
  Fields(given, known).refuse_others();
  require_distinct({names.tokens, names.positions, names.blocks, names.final_norm, names.head});
  require_distinct({names.attention_norm, names.after_attention_norm, names.mlp_norm,
                    names.after_mlp_norm, names.attention, names.mixture});
  require_distinct({names.qkv[0], names.qkv[1], names.qkv[2], names.attention_out});
  require_distinct({names.gate, names.up, names.down});
  return names;
}

Family described_family(const Json& json) {
  Fields(json, {"name", "model_types", "activation", "hidden_acts", "modules", "parts", "defaults",
                "nested_defaults", "counted", "refused", "omissions"})
      .refuse_others();
  const auto texts = [&](const char* key) { return texts_in(field(json, key), key); };
  const std::size_t activation =
      json.contains("activation")
          ? choose("activation", text_at(json, "activation"), {"swiglu", "geglu", "gelu"})
          : 0;
  Family family{
      text_at(json, "name"),
      texts("model_types"),
      modules_from(object_at(json, "modules")),
      std::array{op::Activation::swiglu, op::Activation::geglu, op::Activation::gelu}[activation],
      texts("hidden_acts"),
      parts_from(object_at(json, "parts")),
      object_at(json, "defaults"),
      object_at(json, "nested_defaults"),
      object_at(json, "counted"),
      texts("refused"),
      texts("omissions")};
  if (family.name.empty()) throw bad_input("it has no name");
  if (family.hidden_acts.empty() && activation == 0) family.hidden_acts = {"silu", "swish"};
  if (family.hidden_acts.empty())
    family.hidden_acts = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"};
  for (const auto& [name, tensor] : family.counted.items()) {
    Fields(tensor, {"shape", "only_with_experts", "except"}).refuse_others();
    if (!field(tensor, "shape").is_array()) throw bad_input("the tensor {} has no shape", name);
  }
  return family;
}

}  // namespace

std::shared_ptr<const Family> family_from_json(const Json& json, const std::string& source) {
  try {
    return std::make_shared<const Family>(described_family(json));
  } catch (const Error& error) {
    throw bad_input("the family {}: {}", printable(source), printable(error.what()));
  }
}

const std::vector<std::shared_ptr<const Family>>& families() {
  static const auto all = [] {
    std::vector<std::shared_ptr<const Family>> found;
    for (const std::string& name : shipped_names("family"))
      found.push_back(family_from_json(parse_json(read_shipped("family", name), name), name));
    if (found.empty()) throw run_failure("share/overlap/family is missing from this installation.");
    return found;
  }();
  return all;
}

std::shared_ptr<const Family> family_of(const std::string& type) {
  for (const auto& family : families()) {
    if (std::ranges::count(family->types, type) > 0) return family;
  }
  return nullptr;
}

}  // namespace overlap::workloads
