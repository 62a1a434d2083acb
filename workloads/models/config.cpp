// Reads Hugging Face's config.json.

#include <algorithm>
#include <cmath>

#include "support/text.h"
#include "workloads/models/model.h"

namespace overlap::workloads {
namespace {

constexpr std::int64_t kWidest = 1 << 24;

/// Keys that some families have in place of the ones that are read here.
constexpr std::array<std::pair<const char*, const char*>, 15> kSynonyms{
    {{"n_layer", "num_hidden_layers"},
     {"n_embd", "hidden_size"},
     {"n_head", "num_attention_heads"},
     {"n_inner", "intermediate_size"},
     {"n_positions", "max_position_embeddings"},
     {"layer_norm_epsilon", "rms_norm_eps"},
     {"layer_norm_eps", "rms_norm_eps"},
     {"activation_function", "hidden_act"},
     {"hidden_activation", "hidden_act"},
     {"rotary_pct", "partial_rotary_factor"},
     {"rotary_emb_base", "rope_theta"},
     {"num_local_experts", "num_experts"},
     {"n_routed_experts", "num_experts"},
     {"llm_config", "text_config"},
     {"language_config", "text_config"}}};

/// A config's values. A null counts as absent, as in `transformers`.
struct Config {
  Json json;

  bool has(const char* key) const { return !field(json, key).is_null(); }

  /// As this config has it, or would.
  const char* spelt(const char* key) const {
    for (const auto& [theirs, ours] : kSynonyms) {
      const bool usual =
          text_at(json, "model_type") == "gpt2" && std::string_view(theirs).starts_with("n_");
      if (std::string_view(key) == ours && (usual || has(theirs))) return theirs;
    }
    return key;
  }

  double number(const char* key, std::optional<double> otherwise = {}) const {
    if (!has(key) && otherwise) return *otherwise;
    if (!has(key)) throw bad_input("it has no {}", spelt(key));
    const auto value = number_at(json, key);
    if (!value || *value <= 0)
      throw bad_input("{} must be a positive number, not {}", spelt(key),
                      compact_json(json[key]).substr(0, 40));
    return *value;
  }

  std::int64_t size(const char* key, std::optional<double> otherwise = {}) const {
    const double value = number(key, otherwise);
    if (value != std::floor(value) || value > kWidest)
      throw bad_input("{} must be a whole number up to {}, not {}", spelt(key), kWidest, value);
    return static_cast<std::int64_t>(value);
  }

  /// One that may be zero, as it is where it is absent.
  std::int64_t count(const char* key) const { return has(key) && json[key] != 0 ? size(key) : 0; }

  bool flag(const char* key, bool otherwise = false) const {
    if (has(key) && !json[key].is_boolean()) throw bad_input("{} must be true or false", key);
    return has(key) ? json[key].get<bool>() : otherwise;
  }

  void require_one_of(const char* key, const std::vector<std::string>& modelled) const {
    if (!has(key) ||
        std::find(modelled.begin(), modelled.end(), text_at(json, key)) != modelled.end())
      return;
    throw bad_input("{} {} is not modelled, only {}", spelt(key),
                    compact_json(json[key]).substr(0, 40), join(modelled, ", "));
  }
};

void add_absent(Json& config, const Json& values) {
  for (const auto& [key, value] : values.items()) {
    if (!config.contains(key)) config[key] = value;
  }
}

Json in_our_keys(Json config) {
  for (const auto& [theirs, ours] : kSynonyms) {
    if (!field(config, theirs).is_null()) config[ours] = Json(config[theirs]);
  }
  if (const Json rope = field(config, "rope_parameters"); rope.is_object())
    add_absent(config, rope);
  return config;
}

/// Whether the family reads this key at all. Others may carry it from an earlier life.
bool has_default(const Family& family, const char* key) {
  return Json::parse(family.defaults).contains(key);
}

void refuse_unknown_experts(const Json& config, const std::string& type) {
  if (number_at(in_our_keys(config), "num_experts").value_or(2) <= 1) return;
  for (const auto& [key, value] : config.items()) {
    const bool of_experts =
        key.find("expert") != std::string::npos || key.find("moe") != std::string::npos;
    const bool unset =
        value.empty() || value == false || value == "" || (value.is_number() && value <= 1);
    if (of_experts && !unset)
      throw bad_input("it has {}, and {} as a mixture of experts is not modelled",
                      key.substr(0, 40), type);
  }
}

Experts experts_in(const Config& config, const Model& model) {
  Experts experts{config.count("num_experts")};
  if (experts.count == 0) return {};
  experts.top_k = config.size("num_experts_per_tok");
  experts.ffn = has_default(*model.family, "moe_intermediate_size")
                    ? config.size("moe_intermediate_size")
                    : model.ffn;
  experts.shared = config.count("n_shared_experts");
  if (config.count("shared_expert_intermediate_size") > 0)
    throw bad_input("a shared expert with a gate of its own is not modelled");
  const Json& listed = field(config.json, "mlp_only_layers");
  const std::int64_t first = config.count("first_k_dense_replace");
  const std::int64_t step = config.size("decoder_sparse_step", 1),
                     every = config.size("moe_layer_freq", 1);
  for (std::int64_t layer = 0; layer < std::min<std::int64_t>(model.layers, 4096); ++layer) {
    if (layer < first || (layer + 1) % step != 0 || layer % every != 0 ||
        std::count(listed.begin(), listed.end(), layer) > 0)
      experts.dense_layers.push_back(layer);
  }
  return experts;
}

void read_attention(const Config& config, Model& model) {
  if (config.has("head_dim") && !model.learns_positions()) model.head_dim = config.size("head_dim");
  model.attention_out_bias = config.flag("attention_bias");
  model.qkv_bias = config.flag("qkv_bias") || model.attention_out_bias;
  model.rope_theta = config.number("rope_theta", 10000);
  model.rotary_share = config.number("partial_rotary_factor", 1);
  if (model.rotary_share > 1) throw bad_input("partial_rotary_factor must be at most 1");
  if (config.flag("use_sliding_window") && config.has("sliding_window"))
    model.sliding_window = config.size("sliding_window");
  if (!has_default(*model.family, "kv_lora_rank")) return;
  if (model.qkv_bias) throw bad_input("latent attention with biases is not modelled");
  model.latent = {config.count("q_lora_rank"), config.size("kv_lora_rank"),
                  config.size("v_head_dim")};
  model.kv_heads = model.heads;
  model.head_dim = config.size("qk_nope_head_dim") + config.size("qk_rope_head_dim");
  model.rotary_share = config.number("qk_rope_head_dim") / model.head_dim;
}

void check_the_rest(const Config& config, Model& model) {
  const bool by_silu = model.activation == op::Activation::swiglu;
  config.require_one_of(
      "hidden_act",
      by_silu ? std::vector<std::string>{"silu", "swish"}
              : std::vector<std::string>{"gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"});
  for (const char* key : {"add_cross_attention", "qk_layernorm"}) {
    if (config.flag(key)) throw bad_input("{} is not modelled", key);
  }
  const auto omit = [&](bool present, const char* what) {
    if (present) model.omissions.emplace_back(what);
  };
  omit(text_at(config.json, "hidden_act") == "gelu", "GELU runs in its tanh form");
  omit(config.has("attn_logit_softcapping") || config.has("final_logit_softcapping"),
       "the soft-capping of scores and logits is left out");
  omit(config.has("clip_qkv"), "clip_qkv is left out");
  omit(config.count("num_nextn_predict_layers") > 0,
       "its multi-token prediction layers are left out");
}

Model language_model(const Json& given, const std::string& name, bool nested) {
  const std::string type = text_at(given, "model_type");
  const Family* family = family_of(type);
  if (family == nullptr) {
    std::vector<std::string> known;
    for (const Family& other : families()) known.push_back(other.types[0]);
    throw bad_input("model_type \"{}\" is not modelled, only {}", type.substr(0, 40),
                    join(known, ", "));
  }
  const bool mixes = has_default(*family, "num_experts");
  if (!mixes) refuse_unknown_experts(given, type);
  Config config{in_our_keys(given)};
  config.json.update(Json::parse(family->fixed));
  add_absent(config.json, Json::parse(family->defaults));
  if (nested) add_absent(config.json, Json::parse(family->nested_defaults));

  const std::int64_t heads = config.size("num_attention_heads"), width = config.size("hidden_size");
  Model model =
      llama_style(name, config.size("num_hidden_layers"), width, heads,
                  config.size("num_key_value_heads", heads), 0, config.size("vocab_size"));
  model.family = family;
  model.joined_qkv = model.learns_positions();
  model.ffn = model.learns_positions() ? config.size("intermediate_size", 4.0 * width)
                                       : config.size("intermediate_size");
  if (model.learns_positions()) model.positions = config.size("max_position_embeddings", 1024);
  model.activation = family->activation;
  model.norm_epsilon = config.number("rms_norm_eps", 1e-6);
  model.tied_head = config.flag("tie_word_embeddings", has_default(*family, "tie_word_embeddings"));
  model.mlp_bias = config.flag("mlp_bias");
  model.head_bias = config.flag("lm_head_bias");
  model.parallel_residual = family->layer_norm && config.flag("use_parallel_residual");
  read_attention(config, model);
  if (mixes) model.experts = experts_in(config, model);
  check_the_rest(config, model);
  return model;
}

Model any_model(const Json& config, const std::string& name) {
  if (text_at(config, "model_type").empty())
    throw bad_input("it has no model_type, so it is no Hugging Face config.json");
  Json text = field(in_our_keys(config), "text_config");
  const bool nested = text.is_object();
  if (nested && text_at(text, "model_type").empty())
    throw bad_input("its text_config has no model_type");
  const Json tied = field(config, "tie_word_embeddings"),
             tied_within = field(text, "tie_word_embeddings");
  if (nested && !tied.is_null()) text["tie_word_embeddings"] = tied;
  Model model = language_model(nested ? text : config, name, nested);
  if (nested && model.experts.count == 0)
    refuse_unknown_experts(config, text_at(config, "model_type"));
  if (!tied.is_null() && !tied_within.is_null() && tied != tied_within)
    model.omissions.emplace_back(
        "its two values of tie_word_embeddings differ, and the outer one is taken");
  if (nested || config.contains("vision_config")) {
    model.omissions.emplace_back(
        "only its language model is counted and run, not its other encoders");
  } else {
    for (const Json& head : field(config, "architectures")) {
      const std::string kind = head.is_string() ? head.get<std::string>() : "";
      if (!kind.ends_with("ForCausalLM") && !kind.ends_with("LMHeadModel"))
        throw bad_input("{} is not modelled, only causal language models", kind);
    }
  }
  for (const Json& quantised :
       {field(config, "quantization_config"), field(text, "quantization_config")}) {
    if (quantised.is_null()) continue;
    if (text_at(quantised, "quant_method") != "fp8")
      throw bad_input("a quantised model is not modelled");
    model.omissions.emplace_back(
        "its weights are published in fp8, and are trained here in --dtype");
  }
  return model;
}

}  // namespace

Model model_from_config(const Json& config, const std::string& source) {
  try {
    Model model = any_model(config, source);
    require_consistent(model);
    return model;
  } catch (const Error& error) {
    throw bad_input("{}: {}", printable(source), printable(error.what()));
  }
}

}  // namespace overlap::workloads
