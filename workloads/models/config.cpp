// Reads Hugging Face's config.json, by the parts that its family names.

#include <algorithm>
#include <cmath>

#include "support/text.h"
#include "support/units.h"
#include "workloads/models/model.h"

namespace overlap::workloads {
namespace {

constexpr std::int64_t kWidest = 1 << 24;
/// A model with more is refused later, and until then is not spelt out layer by layer.
constexpr std::int64_t kMostListedLayers = 4096;

/// A value, and the config's name for it.
struct ConfigValue {
  std::string key;
  Json json;

  explicit operator bool() const { return !json.is_null(); }

  double number(std::optional<double> otherwise = {}) const {
    if (!*this && otherwise) return *otherwise;
    if (!*this) throw bad_input("it has no {}", key);
    // Some configs give every layer its own, though they are all the same.
    const bool repeated = json.is_array() && !json.empty() &&
                          std::count(json.begin(), json.end(), json[0]) == std::ssize(json);
    const Json& one = repeated ? json[0] : json;
    if (!one.is_number() || !(one.get<double>() > 0) || !std::isfinite(one.get<double>()))
      throw bad_input("{} must be a positive number, not {}", key,
                      compact_json(json).substr(0, 40));
    return one;
  }

  std::int64_t size(std::optional<double> otherwise = {}) const {
    const double value = number(otherwise);
    if (value != std::floor(value) || value > kWidest)
      throw bad_input("{} must be a whole number up to {}, not {}", key, kWidest, value);
    return static_cast<std::int64_t>(value);
  }

  /// One that may be zero, as it is where it is absent.
  std::int64_t count() const { return *this && json != 0 ? size() : 0; }

  bool flag(bool otherwise = false) const {
    if (*this && !json.is_boolean()) throw bad_input("{} must be true or false", key);
    return *this ? json.get<bool>() : otherwise;
  }

  bool lists(std::int64_t layer) const { return std::count(json.begin(), json.end(), layer) > 0; }

  /// Of a list with a word for each layer, which repeats where it is short.
  std::string word_for(std::int64_t layer) const {
    if (!json.is_array() || json.empty() || !json[layer % json.size()].is_string())
      throw bad_input("{} must be a list with a word for each layer", key);
    return json[layer % json.size()];
  }
};

/// A config with its family's defaults. A null counts as absent, as in `transformers`.
class Config {
 public:
  Config(Json given, const Family& family, bool nested)
      : given_(std::move(given)),
        defaults_(nested ? family.nested_defaults : Json::object()),
        family_(family) {
    defaults_.update(family.defaults);
    const Json rope = field(given_, "rope_parameters");
    if (!rope.is_object()) return;
    for (const auto& [key, value] : rope.items()) {
      if (!given_.contains(key)) given_[key] = value;
    }
  }

  ConfigValue key(const std::string& name) const {
    return {name, field(given_.contains(name) ? given_ : defaults_, name)};
  }

  ConfigValue part(const char* name) const {
    const Json& described = family_.parts.at(name);
    if (!described.is_array() || described.empty())
      return {name, described.is_array() ? Json() : described};
    for (const Json& one : described) {
      if (!field(given_, one.get<std::string>()).is_null()) return key(one);
    }
    return key(described[0]);
  }

  /// Whether the family has this part at all. Other configs may carry its key from an earlier life.
  bool describes(const char* name) const { return !family_.parts.at(name).is_null(); }

 private:
  Json given_, defaults_;
  const Family& family_;
};

bool is_unset(const Json& value) {
  return value.empty() || value == false || value == "" || (value.is_number() && value <= 1);
}

/// The first key that is set and has one of these words in it, or nothing.
std::string key_about(const Json& config, std::initializer_list<const char*> words) {
  for (const auto& item : config.items()) {
    const auto is_in_key = [&](const char* word) {
      return item.key().find(word) != std::string::npos;
    };
    if (std::ranges::any_of(words, is_in_key) && !is_unset(item.value()))
      return item.key().substr(0, 40);
  }
  return {};
}

void refuse_unknown_experts(const Json& config) {
  for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"}) {
    if (number_at(config, key).value_or(2) <= 1) return;
  }
  if (const std::string key = key_about(config, {"expert", "moe"}); !key.empty())
    throw bad_input("it has {}, and {} as a mixture of experts is not modelled", key,
                    text_at(config, "model_type").substr(0, 40));
}

/// Their scans are a large part of a step, and nothing here knows their cost.
void refuse_recurrent_layers(const Json& config) {
  const std::string key = key_about(config, {"mamba", "ssm_", "linear_conv", "linear_attn"});
  if (key.empty()) return;
  throw bad_input(
      "model_type \"{}\" is not modelled: it has state-space or linear-attention layers ({}), "
      "whose "
      "cost is not known here",
      text_at(config, "model_type").substr(0, 40), key);
}

bool is_dense(const Config& config, std::int64_t layer) {
  if (const ConfigValue types = config.part("mlp_layer_types"))
    return types.word_for(layer) == "dense";
  if (const ConfigValue listed = config.part("expert_layers")) return !listed.lists(layer);
  const Json last = config.part("last_expert_layer").json;
  return layer < config.part("first_expert_layer").count() ||
         (last.is_number() && last >= 0 && last < layer) ||
         (layer + 1) % config.part("expert_layer_step").size(1) != 0 ||
         layer % config.part("expert_layer_freq").size(1) != 0 ||
         config.part("dense_layers").lists(layer);
}

Experts experts_in(const Config& config, const Model& model) {
  Experts experts{config.part("experts").count()};
  if (experts.count == 0) return {};
  experts.top_k = config.part("top_k").size();
  experts.ffn = config.describes("expert_ffn") ? config.part("expert_ffn").size() : model.ffn;
  experts.shared = config.part("shared_experts").count();
  experts.shared_ffn = config.part("shared_ffn").count();
  experts.router_bias = config.part("router_bias").flag();
  for (std::int64_t layer = 0; layer < std::min(model.layers, kMostListedLayers); ++layer) {
    if (is_dense(config, layer)) experts.dense_layers.push_back(layer);
  }
  return experts;
}

bool is_windowed(const Config& config, std::int64_t layer) {
  if (const ConfigValue types = config.part("layer_types")) {
    const std::string type = types.word_for(layer);
    if (type == "sliding_attention" || type == "chunked_attention") return true;
    if (type == "full_attention" || type == "attention") return false;
    throw bad_input("its {} has {}, which is not modelled", types.key, type.substr(0, 40));
  }
  // A pattern may also be spelt out, as "LLLG".
  const ConfigValue every = config.part("full_attention_every");
  const std::int64_t period =
      every.json.is_string() ? std::ssize(every.json.get<std::string>()) : every.count();
  return layer >= config.part("first_window_layer").count() &&
         (period == 0 || (layer + 1) % period != 0);
}

void read_attention(const Config& config, Model& model) {
  if (const ConfigValue head_dim = config.part("head_dim")) model.head_dim = head_dim.size();
  model.qkv_bias = config.part("qkv_bias").flag();
  model.attention_out_bias = config.part("attention_out_bias").flag();
  model.rope_theta = config.part("rope_theta").number(10000);
  model.rotary_share = config.part("rotary_share").number(1);
  if (model.rotary_share > 1)
    throw bad_input("{} must be at most 1", config.part("rotary_share").key);
  model.qk_norm = config.part("qk_norm").flag()                ? QkNorm::each_head
                  : config.part("qk_norm_across_heads").flag() ? QkNorm::all_heads
                                                               : QkNorm::none;
  model.joined_qkv = model.learns_positions() && model.qk_norm == QkNorm::none;
  if (config.part("use_window").flag(true)) model.window = config.part("window").count();
  for (std::int64_t layer = 0; layer < std::min(model.layers, kMostListedLayers); ++layer)
    model.windowed.push_back(is_windowed(config, layer) && model.window > 0);
  if (!config.describes("key_rank")) return;
  if (model.qkv_bias || model.qk_norm != QkNorm::none || model.learns_positions())
    throw bad_input(
        "latent attention with biases, norms on its heads or learned positions is not modelled");
  model.latent = {config.part("query_rank").count(), config.part("key_rank").size(),
                  config.part("value_dim").size()};
  model.kv_heads = model.heads;
  model.head_dim = config.part("unrotated_dim").size() + config.part("rotary_dim").size();
  model.rotary_share = config.part("rotary_dim").number() / model.head_dim;
}

CountedTensor counted_tensor(const std::string& name, const Json& described, const Config& config,
                             const Model& model) {
  CountedTensor tensor{.name = name,
                       .only_with_experts = field(described, "only_with_experts") == true};
  for (const Json& size : described["shape"]) {
    if (size.is_string() && model.size(size)) {
      tensor.sizes.push_back(size);
    } else {
      const ConfigValue value = size.is_string() ? config.key(size) : ConfigValue{name, size};
      tensor.factor = checked_product({tensor.factor, value.size()}, name);
    }
  }
  for (const auto& [key, word] : field(described, "except").items()) {
    const ConfigValue words = config.key(key);
    for (std::int64_t layer = 0; words && layer < std::min(model.layers, kMostListedLayers);
         ++layer) {
      if (word == words.word_for(layer)) tensor.except_layers.push_back(layer);
    }
  }
  std::ranges::sort(tensor.except_layers);
  return tensor;
}

void check_the_rest(const Config& config, Model& model) {
  const Family& family = *model.family;
  const ConfigValue activation = config.part("hidden_act");
  if (activation && std::find(family.hidden_acts.begin(), family.hidden_acts.end(),
                              activation.json) == family.hidden_acts.end()) {
    throw bad_input("{} {} is not modelled, only {}", activation.key,
                    compact_json(activation.json).substr(0, 40), join(family.hidden_acts, ", "));
  }
  for (const std::string& key : family.refused) {
    if (!is_unset(config.key(key).json)) throw bad_input("{} is not modelled", key);
  }
  model.omissions = family.omissions;
  const auto omit = [&](bool present, const char* what) {
    if (present) model.omissions.emplace_back(what);
  };
  omit(activation.json == "gelu", "GELU runs in its tanh form");
  omit(config.key("attn_logit_softcapping") || config.key("final_logit_softcapping"),
       "the soft-capping of scores and logits is left out");
  omit(!config.key("clip_qkv").json.is_null(), "clip_qkv is left out");
  omit(config.key("num_nextn_predict_layers").count() > 0 || config.key("use_mtp").json == true,
       "its multi-token prediction layers are left out");
}

Model language_model(const Json& given, const std::string& name, bool nested,
                     std::shared_ptr<const Family> family) {
  refuse_recurrent_layers(given);
  const std::string type = text_at(given, "model_type");
  if (!family) family = family_of(type);
  if (!family) {
    throw bad_input(
        "model_type \"{}\" is not modelled. If its blocks are those of a family in `overlap list`, "
        "give that with --family. Otherwise copy a family's file and change its parts",
        type.substr(0, 40));
  }
  const Config config(given, *family, nested);
  if (!config.describes("experts")) refuse_unknown_experts(given);
  const std::int64_t heads = config.part("heads").size(), width = config.part("d_model").size();
  const ConfigValue ffn = config.part("ffn"), ffn_ratio = config.part("ffn_ratio");
  Model model = llama_style(
      name, config.part("layers").size(), width, heads, config.part("kv_heads").size(heads),
      ffn_ratio ? ffn.size(ffn_ratio.number() * width) : ffn.size(), config.part("vocab").size());
  model.family = family;
  if (model.learns_positions()) model.positions = config.part("positions").size();
  model.activation = family->activation;
  model.layer_norm = config.part("layer_norm").flag();
  model.norm_epsilon = config.part("norm_epsilon").number(1e-6);
  model.scaled_embedding = config.part("scaled_embedding").flag();
  model.tied_head =
      config.part("tied_head").flag(field(family->defaults, "tie_word_embeddings") == true);
  model.mlp_bias = config.part("mlp_bias").flag();
  model.head_bias = config.part("head_bias").flag();
  model.parallel_residual = config.part("parallel_residual").flag();
  read_attention(config, model);
  model.experts = experts_in(config, model);
  for (const auto& [tensor, described] : family->counted.items())
    model.counted.push_back(counted_tensor(tensor, described, config, model));
  check_the_rest(config, model);
  return model;
}

/// A multimodal config's language model, or null.
Json text_config_in(const Json& config) {
  for (const char* key : {"text_config", "llm_config", "language_config"}) {
    if (field(config, key).is_object()) return config[key];
  }
  return {};
}

Model any_model(const Json& config, const std::string& name,
                const std::shared_ptr<const Family>& family) {
  if (text_at(config, "model_type").empty())
    throw bad_input("it has no model_type, so it is no Hugging Face config.json");
  Json text = text_config_in(config);
  const bool nested = text.is_object();
  if (nested && text_at(text, "model_type").empty() && !family)
    throw bad_input("its text_config has no model_type");
  const Json tied = field(config, "tie_word_embeddings"),
             tied_within = field(text, "tie_word_embeddings");
  if (nested && !tied.is_null()) text["tie_word_embeddings"] = tied;
  Model model = language_model(nested ? text : config, name, nested, family);
  if (nested && model.experts.count == 0) refuse_unknown_experts(config);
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
  const Json& outer = field(config, "quantization_config");
  if (const Json& quantised = outer.is_null() ? field(text, "quantization_config") : outer;
      !quantised.is_null()) {
    const std::string method = text_at(quantised, "quant_method").substr(0, 40);
    model.omissions.push_back(
        fmt::format("its weights are published {}, and are trained here in --dtype",
                    method == "fp8"  ? "in fp8"
                    : method.empty() ? "quantised"
                                     : "quantised by " + printable(method)));
  }
  return model;
}

}  // namespace

Model model_from_config(const Json& config, const std::string& source,
                        const std::shared_ptr<const Family>& family) {
  try {
    Model model = any_model(config, source, family);
    require_consistent(model);
    return model;
  } catch (const Error& error) {
    throw bad_input("{}: {}", printable(source), printable(error.what()));
  }
}

}  // namespace overlap::workloads
