#include "workloads/models/model.h"

#include <algorithm>
#include <cmath>

#include "support/text.h"

namespace overlap::workloads {
namespace {

constexpr std::int64_t kMostLayers = 1024;

std::int64_t even_split(std::int64_t d_model, std::int64_t heads) {
  return d_model % heads == 0 ? d_model / heads : 0;
}

Model llama_3(const char* name, std::int64_t layers, std::int64_t heads, std::int64_t ffn) {
  Model model = llama_style(name, layers, 128 * heads, heads, 8, ffn, 128256);
  model.rope_theta = 500000;
  return model;
}

Model configured(const char* name, const char* config) {
  return model_from_config(Json::parse(config), name);
}

/// The heads, the MLPs and the latent ranks follow a new width.
void follow_width(Model& model, const Model& before) {
  const auto scale = [&](std::int64_t& size) {
    if (size > 0) size = std::max<std::int64_t>(size * model.d_model / before.d_model, 1);
  };
  scale(model.ffn);
  scale(model.experts.ffn);
  scale(model.experts.shared_ffn);
  model.kv_heads = std::max<std::int64_t>(before.kv_heads * model.heads / before.heads, 1);
  if (!model.latent) {
    model.head_dim = even_split(model.d_model, model.heads);
    return;
  }
  scale(model.latent->query_rank);
  scale(model.latent->key_rank);
}

void resize_experts(Model& model, const Sizes& sizes) {
  Experts& experts = model.experts;
  if (experts.count > 0 && !model.has_experts()) {
    if (!sizes.experts) {
      model.omissions.emplace_back("these layers are all dense: its experts are in later ones");
      experts = {};
    }
    experts.dense_layers.clear();
  }
  if (experts.count == 0 && sizes.experts > 1) experts = {.top_k = 2, .ffn = model.ffn};
  if (sizes.experts == 1 && experts.count > 0) model.ffn = experts.ffn;
  if (sizes.experts) experts.count = *sizes.experts > 1 ? *sizes.experts : 0;
  if (experts.count == 0 && sizes.top_k > 1) throw bad_input("--top-k needs --experts.");
  if (experts.count == 0) experts = {};
  experts.top_k =
      experts.count == 0 ? 0 : sizes.top_k.value_or(std::min(experts.top_k, experts.count));
  if (sizes.ffn) (experts.count > 0 ? experts.ffn : model.ffn) = *sizes.ffn;
}

}  // namespace

std::int64_t Model::rotary_dim() const {
  // As `transformers` rounds it, but for the last bit of a share such as a third.
  return learns_positions() ? 0 : static_cast<std::int64_t>(head_dim * rotary_share + 1e-9);
}

bool Model::has_experts(std::int64_t layer) const {
  return experts.count > 0 && !std::ranges::binary_search(experts.dense_layers, layer);
}

bool Model::has_experts() const {
  const auto& dense = experts.dense_layers;
  return experts.count > 0 && std::ranges::lower_bound(dense, layers) - dense.begin() < layers;
}

std::optional<std::int64_t> Model::size(const std::string& which) const {
  if (which == "d_model") return d_model;
  if (which == "heads") return heads;
  if (which == "experts") return experts.count;
  if (which == "expert_ffn") return experts.ffn;
  if (which == "query_rank") return latent ? latent->query_rank : 0;
  return {};
}

Model gpt2_style(std::string name, std::int64_t layers, std::int64_t d_model, std::int64_t heads,
                 std::int64_t vocab, std::int64_t positions) {
  Model model = llama_style(std::move(name), layers, d_model, heads, heads, 4 * d_model, vocab);
  model.family = family_of("gpt2");
  model.positions = positions;
  model.activation = op::Activation::gelu;
  model.tied_head = model.joined_qkv = model.layer_norm = true;
  model.qkv_bias = model.attention_out_bias = model.mlp_bias = true;
  return model;
}

Model llama_style(std::string name, std::int64_t layers, std::int64_t d_model, std::int64_t heads,
                  std::int64_t kv_heads, std::int64_t ffn, std::int64_t vocab) {
  return {std::move(name), family_of("llama"),         layers, d_model, heads,
          kv_heads,        even_split(d_model, heads), ffn,    vocab};
}

std::vector<Model> named_models() {
  return {gpt2_style("gpt2", 12, 768, 12, 50257, 1024),
          gpt2_style("gpt2-medium", 24, 1024, 16, 50257, 1024),
          gpt2_style("gpt2-large", 36, 1280, 20, 50257, 1024),
          gpt2_style("gpt2-xl", 48, 1600, 25, 50257, 1024),
          llama_style("llama-2-7b", 32, 4096, 32, 32, 11008, 32000),
          llama_3("llama-3-8b", 32, 32, 14336),
          llama_3("llama-3-70b", 80, 64, 28672),
          llama_3("llama-3.1-405b", 126, 128, 53248),
          configured("mixtral-8x7b", R"({"model_type": "mixtral", "num_hidden_layers": 32,
              "hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 14336,
              "vocab_size": 32000, "rope_theta": 1e6})"),
          configured("qwen3-30b-a3b", R"({"model_type": "qwen3_moe", "num_hidden_layers": 48,
              "hidden_size": 2048, "num_attention_heads": 32, "head_dim": 128,
              "intermediate_size": 6144, "vocab_size": 151936, "rope_theta": 1e6})"),
          configured("deepseek-v3", R"({"model_type": "deepseek_v3", "num_hidden_layers": 61,
              "hidden_size": 7168, "num_attention_heads": 128, "intermediate_size": 18432,
              "vocab_size": 129280, "num_nextn_predict_layers": 1})"),
          configured("gpt-oss-20b", R"({"model_type": "gpt_oss", "num_hidden_layers": 24,
              "hidden_size": 2880, "num_attention_heads": 64, "intermediate_size": 2880,
              "vocab_size": 201088, "num_local_experts": 32})"),
          configured("gpt-oss-120b", R"({"model_type": "gpt_oss", "num_hidden_layers": 36,
              "hidden_size": 2880, "num_attention_heads": 64, "intermediate_size": 2880,
              "vocab_size": 201088})")};
}

Model find_model(const std::string& name,
                 const std::function<std::optional<std::string>(const std::string&)>& read,
                 const std::shared_ptr<const Family>& family) {
  std::vector<std::string> names;
  for (const Model& model : named_models()) {
    if (model.name == lowercase(name) && family)
      throw bad_input("--family describes a config.json, and {} is a model's name.", model.name);
    if (model.name == lowercase(name)) return model;
    names.push_back(model.name);
  }
  for (const std::string& path : {name + "/config.json", name}) {
    if (const auto text = read(path))
      return model_from_config(parse_json(*text, path), name, family);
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
  if (!sizes.heads && sizes.d_model && !model.latent && model.d_model % model.heads != 0 &&
      model.d_model % before.head_dim == 0) {
    model.heads = model.d_model / before.head_dim;
  }
  if (model.d_model != before.d_model || model.heads != before.heads) follow_width(model, before);
  model.kv_heads = sizes.kv_heads.value_or(model.kv_heads);
  if (sizes.gated && *sizes.gated != model.gated())
    model.activation = *sizes.gated ? op::Activation::swiglu : op::Activation::gelu;
  resize_experts(model, sizes);
  require_consistent(model);
  return model;
}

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
  if (model.latent && model.kv_heads != model.heads)
    throw bad_input("latent attention has a key head for each head, not {} for {}.", model.kv_heads,
                    model.heads);
  if (model.rotary_dim() % 2 != 0) {
    throw bad_input("rotary positions need an even {}, not {}.",
                    model.rotary_share == 1 ? "head size" : "part of each head",
                    model.rotary_dim());
  }
  if (model.experts.top_k > model.experts.count)
    throw bad_input("a token cannot go to {} of {} experts.", model.experts.top_k,
                    model.experts.count);
}

}  // namespace overlap::workloads
