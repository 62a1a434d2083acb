#include "workloads/models/model.h"

#include <algorithm>
#include <cmath>

#include "support/text.h"

namespace overlap::workloads {
namespace {

constexpr std::int64_t kMostLayers = 1024;
constexpr std::int64_t kWidest = 1 << 24;

void require_consistent(const Model& model) {
  if (model.layers > kMostLayers)
    throw bad_input("{} layers are more than the limit of {}.", model.layers, kMostLayers);
  if (model.head_dim == 0) {
    throw bad_input("a width of {} cannot be split into {} heads. Change --d-model or --heads.",
                    model.d_model, model.heads);
  }
  if (model.heads % model.kv_heads != 0) {
    throw bad_input("{} heads cannot be grouped over {} key heads.", model.heads, model.kv_heads);
  }
  if (model.family == Family::llama && model.head_dim % 2 != 0) {
    throw bad_input("rotary positions need an even head size, not {}.", model.head_dim);
  }
}

std::int64_t even_split(std::int64_t d_model, std::int64_t heads) {
  return d_model % heads == 0 ? d_model / heads : 0;
}

/// A config's values. A null counts as absent, as in `transformers`.
struct Config {
  const Json& json;

  bool has(const char* key) const { return !field(json, key).is_null(); }

  double number(const char* key, std::optional<double> otherwise = {}) const {
    if (!has(key) && otherwise) return *otherwise;
    if (!has(key)) throw bad_input("it has no {}", key);
    const auto value = number_at(json, key);
    if (!value || *value <= 0)
      throw bad_input("{} must be a positive number, not {}", key,
                      compact_json(json[key]).substr(0, 40));
    return *value;
  }

  std::int64_t size(const char* key, std::optional<double> otherwise = {}) const {
    const double value = number(key, otherwise);
    if (value != std::floor(value) || value > kWidest)
      throw bad_input("{} must be a whole number up to {}, not {}", key, kWidest, value);
    return static_cast<std::int64_t>(value);
  }

  bool flag(const char* key, bool otherwise) const {
    if (has(key) && !json[key].is_boolean()) throw bad_input("{} must be true or false", key);
    return has(key) ? json[key].get<bool>() : otherwise;
  }

  void require_one_of(const char* key, const std::vector<std::string>& modelled) const {
    if (!has(key) ||
        std::find(modelled.begin(), modelled.end(), text_at(json, key)) != modelled.end())
      return;
    throw bad_input("{} {} is not modelled, only {}", key, compact_json(json[key]).substr(0, 40),
                    join(modelled, ", "));
  }
};

Model gpt2_from(const Config& config, const std::string& name) {
  config.require_one_of("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  if (config.flag("add_cross_attention", false)) throw bad_input("cross-attention is not modelled");
  Model model =
      gpt2_style(name, config.size("n_layer"), config.size("n_embd"), config.size("n_head"),
                 config.size("vocab_size"), config.size("n_positions", 1024));
  model.ffn = config.size("n_inner", model.ffn);
  model.norm_epsilon = config.number("layer_norm_epsilon", 1e-5);
  model.tied_head = config.flag("tie_word_embeddings", true);
  return model;
}

Model llama_from(const Config& config, const std::string& name, const std::string& type) {
  config.require_one_of("hidden_act", {"silu", "swish"});
  if (config.number("partial_rotary_factor", 1) != 1)
    throw bad_input("partial rotary positions are not modelled");
  const std::int64_t heads = config.size("num_attention_heads");
  const bool mistral_default = type == "mistral" && !config.json.contains("num_key_value_heads");
  Model model = llama_style(name, config.size("num_hidden_layers"), config.size("hidden_size"),
                            heads, config.size("num_key_value_heads", mistral_default ? 8 : heads),
                            config.size("intermediate_size"), config.size("vocab_size"));
  if (config.has("head_dim")) model.head_dim = config.size("head_dim");
  model.norm_epsilon = config.number("rms_norm_eps", 1e-6);
  model.rope_theta = config.number(
      "rope_theta", number_at(field(config.json, "rope_parameters"), "rope_theta").value_or(10000));
  model.tied_head = config.flag("tie_word_embeddings", false);
  model.attention_out_bias = type == "llama" && config.flag("attention_bias", false);
  model.qkv_bias = type == "qwen2" || model.attention_out_bias;
  model.mlp_bias = type == "llama" && config.flag("mlp_bias", false);
  const bool slides =
      type == "mistral" || (type == "qwen2" && config.flag("use_sliding_window", false));
  if (slides && (config.has("sliding_window") || !config.json.contains("sliding_window")))
    model.sliding_window = config.size("sliding_window", 4096);
  return model;
}

}  // namespace

Model gpt2_style(std::string name, std::int64_t layers, std::int64_t d_model, std::int64_t heads,
                 std::int64_t vocab, std::int64_t positions) {
  return {
      std::move(name), Family::gpt2, layers,    d_model, heads, heads, even_split(d_model, heads),
      4 * d_model,     vocab,        positions, true,    true,  true,  true};
}

Model llama_style(std::string name, std::int64_t layers, std::int64_t d_model, std::int64_t heads,
                  std::int64_t kv_heads, std::int64_t ffn, std::int64_t vocab) {
  return {std::move(name),
          Family::llama,
          layers,
          d_model,
          heads,
          kv_heads,
          even_split(d_model, heads),
          ffn,
          vocab};
}

std::vector<Model> named_models() {
  Model llama3 = llama_style("llama-3-8b", 32, 4096, 32, 8, 14336, 128256);
  llama3.rope_theta = 500000;
  return {gpt2_style("gpt2", 12, 768, 12, 50257, 1024),
          gpt2_style("gpt2-medium", 24, 1024, 16, 50257, 1024),
          gpt2_style("gpt2-large", 36, 1280, 20, 50257, 1024),
          gpt2_style("gpt2-xl", 48, 1600, 25, 50257, 1024),
          llama_style("llama-2-7b", 32, 4096, 32, 32, 11008, 32000),
          llama3};
}

Model model_from_config(const Json& config, const std::string& source) {
  try {
    const std::string type = text_at(config, "model_type");
    if (type.empty()) throw bad_input("it has no model_type, so it is no Hugging Face config.json");
    for (const char* key : {"num_local_experts", "num_experts", "n_routed_experts"}) {
      if (number_at(config, key).value_or(0) > 1)
        throw bad_input("{} is a mixture of experts, which is not modelled", type);
    }
    const Config values{config};
    values.require_one_of("model_type", {"gpt2", "llama", "mistral", "qwen2"});
    if (values.has("quantization_config")) throw bad_input("a quantised model is not modelled");
    for (const Json& head : field(config, "architectures")) {
      const std::string name = head.is_string() ? head.get<std::string>() : "";
      if (!name.ends_with("ForCausalLM") && !name.ends_with("LMHeadModel"))
        throw bad_input("{} is not modelled, only causal language models", name);
    }
    Model model = type == "gpt2" ? gpt2_from(values, source) : llama_from(values, source, type);
    require_consistent(model);
    return model;
  } catch (const Error& error) {
    throw bad_input("{}: {}", printable(source), printable(error.what()));
  }
}

Model find_model(const std::string& name,
                 const std::function<std::optional<std::string>(const std::string&)>& read) {
  std::vector<std::string> names;
  for (const Model& model : named_models()) {
    if (model.name == lowercase(name)) return model;
    names.push_back(model.name);
  }
  for (const std::string& path : {name + "/config.json", name}) {
    if (const auto text = read(path)) return model_from_config(parse_json(*text, path), name);
  }
  if (name.ends_with(".json") || name.find('/') != std::string::npos) {
    throw bad_input("--model {}: there is no such file. Give a config.json, or one of: {}.",
                    printable(name), join(names, ", "));
  }
  return named_models()[choose("model", name, names)];
}

Model resized(Model model, const Sizes& sizes) {
  const Model before = model;
  model.layers = sizes.layers.value_or(model.layers);
  model.vocab = sizes.vocab.value_or(model.vocab);
  model.d_model = sizes.d_model.value_or(model.d_model);
  model.heads = sizes.heads.value_or(model.heads);
  if (!sizes.heads && sizes.d_model && model.d_model % model.heads != 0 &&
      model.d_model % before.head_dim == 0) {
    model.heads = model.d_model / before.head_dim;
  }
  if (model.d_model != before.d_model || model.heads != before.heads) {
    model.head_dim = even_split(model.d_model, model.heads);
    model.ffn = std::max<std::int64_t>(before.ffn * model.d_model / before.d_model, 1);
    model.kv_heads = std::max<std::int64_t>(before.kv_heads * model.heads / before.heads, 1);
  }
  require_consistent(model);
  return model;
}

}  // namespace overlap::workloads
