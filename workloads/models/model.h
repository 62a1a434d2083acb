#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/json.h"

namespace overlap::workloads {

enum class Family {
  gpt2,   ///< LayerNorm, GELU, learned positions, a bias on every linear layer
  llama,  ///< RMSNorm, SwiGLU, rotary positions, grouped queries
};

struct Model {
  std::string name;
  Family family = Family::gpt2;
  std::int64_t layers = 0, d_model = 0, heads = 0, kv_heads = 0, head_dim = 0, ffn = 0, vocab = 0;
  std::int64_t positions = 0;  ///< learned ones; 0 makes as many as the sequence has
  bool tied_head = false;
  bool qkv_bias = false, attention_out_bias = false, mlp_bias = false;
  double norm_epsilon = 1e-5;
  double rope_theta = 10000;
  std::optional<std::int64_t> sliding_window;
};

Model gpt2_style(std::string name, std::int64_t layers, std::int64_t d_model, std::int64_t heads,
                 std::int64_t vocab, std::int64_t positions);
Model llama_style(std::string name, std::int64_t layers, std::int64_t d_model, std::int64_t heads,
                  std::int64_t kv_heads, std::int64_t ffn, std::int64_t vocab);

std::vector<Model> named_models();

/// From a Hugging Face config.json. Refuses, by name, what is not modelled.
Model model_from_config(const Json& config, const std::string& source);

/// A name, a config.json, or a folder that holds one. `read` gives a file's text, or nothing where
/// there is no such file.
Model find_model(const std::string& name,
                 const std::function<std::optional<std::string>(const std::string&)>& read);

/// The size flags.
struct Sizes {
  std::optional<std::int64_t> layers, d_model, heads, vocab;
};

/// The MLP and the key heads keep their ratios to the width and the heads.
Model resized(Model model, const Sizes& sizes);

}  // namespace overlap::workloads
