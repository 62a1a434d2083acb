#include "workloads/models/family.h"

#include <algorithm>

namespace overlap::workloads {
namespace {

using op::Activation;

std::array<std::string, 3> parts_of(const std::string& module) {
  return {module + ":q", module + ":k", module + ":v"};
}

ModuleNames gemma_modules(const char* root) {
  return {.root = root,
          .after_attention_norm = "post_attention_layernorm",
          .mlp_norm = "pre_feedforward_layernorm",
          .after_mlp_norm = "post_feedforward_layernorm"};
}

/// The defaults are those of the config classes in `transformers`.
std::vector<Family> all_families() {
  const char* const no_mlp_bias = R"({"mlp_bias": false})";
  return {
      {.name = "gpt2",
       .types = {"gpt2"},
       .modules = {.root = "GPT",
                   .tokens = "transformer.wte",
                   .blocks = "transformer.h",
                   .positions = "transformer.wpe",
                   .attention_norm = "ln_1",
                   .mlp_norm = "ln_2",
                   .attention = "attn",
                   .qkv = parts_of("c_attn"),
                   .attention_out = "c_proj",
                   .gate = "c_fc:gate",
                   .up = "c_fc",
                   .activation = "act",
                   .down = "c_proj",
                   .final_norm = "transformer.ln_f"},
       .layer_norm = true,
       .activation = Activation::gelu,
       .fixed = R"({"attention_bias": true, "mlp_bias": true})",
       .defaults =
           R"({"tie_word_embeddings": true, "max_position_embeddings": 1024, "rms_norm_eps": 1e-5})"},
      {.name = "llama",
       .types = {"llama"},
       .modules = {.root = "Llama"},
       .nested_defaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "vocab_size": 32000,
           "num_hidden_layers": 32, "num_attention_heads": 32})"},
      {.name = "llama",
       .types = {"mistral"},
       .modules = {.root = "Llama"},
       .fixed = R"({"attention_bias": false, "mlp_bias": false, "use_sliding_window": true})",
       .defaults = R"({"num_key_value_heads": 8, "sliding_window": 4096})",
       .nested_defaults = R"({"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 32000,
           "num_hidden_layers": 32, "num_attention_heads": 32})"},
      {.name = "llama",
       .types = {"qwen2", "qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"},
       .modules = {.root = "Llama"},
       .fixed = R"({"attention_bias": false, "qkv_bias": true, "mlp_bias": false})",
       .defaults = R"({"sliding_window": 4096})",
       .nested_defaults = R"({"hidden_size": 4096, "intermediate_size": 22016, "vocab_size": 151936,
           "num_hidden_layers": 32, "num_attention_heads": 32})"},
      {.name = "qwen3",
       .types = {"qwen3", "qwen3_vl_text"},
       .modules = {.root = "Qwen3"},
       .qk_norm = QkNorm::each_head,
       .fixed = no_mlp_bias,
       .defaults = R"({"head_dim": 128, "sliding_window": 4096})"},
      {.name = "qwen3_moe",
       .types = {"qwen3_moe", "qwen3_vl_moe_text"},
       .modules = {.root = "Qwen3Moe"},
       .qk_norm = QkNorm::each_head,
       .fixed = no_mlp_bias,
       .defaults = R"({"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
           "num_key_value_heads": 4, "sliding_window": 4096})"},
      {.name = "mixtral",
       .types = {"mixtral"},
       .modules = {.root = "Mixtral",
                   .gate = "w1",
                   .up = "w3",
                   .down = "w2",
                   .mixture = "block_sparse_moe"},
       .fixed = R"({"attention_bias": false, "mlp_bias": false, "use_sliding_window": true})",
       .defaults = R"({"num_experts": 8, "num_experts_per_tok": 2, "num_key_value_heads": 8,
           "rms_norm_eps": 1e-5})"},
      {.name = "deepseek_v3",
       .types = {"deepseek_v3", "kimi_k2"},
       .modules = {.root = "DeepseekV3"},
       .fixed = no_mlp_bias,
       .defaults = R"({"num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
           "n_shared_experts": 1, "first_k_dense_replace": 3, "q_lora_rank": 1536,
           "kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128,
           "v_head_dim": 128})"},
      {.name = "gemma",
       .types = {"gemma"},
       .modules = {.root = "Gemma"},
       .activation = Activation::geglu,
       .scaled_embedding = true,
       .fixed = no_mlp_bias,
       .defaults = R"({"tie_word_embeddings": true, "head_dim": 256, "num_key_value_heads": 16})"},
      {.name = "gemma2",
       .types = {"gemma2"},
       .modules = gemma_modules("Gemma2"),
       .activation = Activation::geglu,
       .scaled_embedding = true,
       .fixed = R"({"mlp_bias": false, "use_sliding_window": true})",
       .defaults = R"({"tie_word_embeddings": true, "head_dim": 256, "num_key_value_heads": 4,
           "sliding_window": 4096, "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
       .nested_defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "vocab_size": 256000,
           "num_hidden_layers": 26, "num_attention_heads": 8})"},
      {.name = "gemma3",
       .types = {"gemma3_text"},
       .modules = gemma_modules("Gemma3"),
       .qk_norm = QkNorm::each_head,
       .activation = Activation::geglu,
       .scaled_embedding = true,
       .fixed = R"({"mlp_bias": false, "use_sliding_window": true})",
       .defaults = R"({"tie_word_embeddings": true, "head_dim": 256, "num_key_value_heads": 4,
           "sliding_window": 4096})",
       .nested_defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "vocab_size": 262208,
           "num_hidden_layers": 26, "num_attention_heads": 8})"},
      {.name = "phi",
       .types = {"phi"},
       .modules = {.root = "Phi",
                   .mlp_norm = "",
                   .attention_out = "dense",
                   .gate = "fc1:gate",
                   .up = "fc1",
                   .activation = "activation_fn",
                   .down = "fc2",
                   .final_norm = "model.final_layernorm"},
       .layer_norm = true,
       .activation = Activation::gelu,
       .fixed = R"({"attention_bias": true, "mlp_bias": true, "lm_head_bias": true,
           "use_parallel_residual": true})",
       .defaults = R"({"partial_rotary_factor": 0.5, "rms_norm_eps": 1e-5})"},
      {.name = "phi3",
       .types = {"phi3"},
       .modules = {.root = "Phi3",
                   .qkv = parts_of("qkv_proj"),
                   .gate = "gate_up_proj:gate",
                   .up = "gate_up_proj:up",
                   .activation = "activation_fn"},
       .fixed = R"({"attention_bias": false, "mlp_bias": false, "use_sliding_window": true})",
       .defaults = R"({"rms_norm_eps": 1e-5})"},
      {.name = "olmo2",
       .types = {"olmo2"},
       .modules = {.root = "Olmo2",
                   .attention_norm = "",
                   .after_attention_norm = "post_attention_layernorm",
                   .mlp_norm = "",
                   .after_mlp_norm = "post_feedforward_layernorm"},
       .qk_norm = QkNorm::all_heads,
       .fixed = no_mlp_bias,
       .defaults = R"({"rms_norm_eps": 1e-5})"},
      {.name = "olmoe",
       .types = {"olmoe"},
       .modules = {.root = "Olmoe"},
       .qk_norm = QkNorm::all_heads,
       .fixed = no_mlp_bias,
       .defaults = R"({"num_experts": 64, "num_experts_per_tok": 8, "rms_norm_eps": 1e-5})"},
      {.name = "gpt_neox",
       .types = {"gpt_neox"},
       .modules = {.root = "GPTNeoX",
                   .tokens = "gpt_neox.embed_in",
                   .blocks = "gpt_neox.layers",
                   .attention = "attention",
                   .qkv = parts_of("query_key_value"),
                   .attention_out = "dense",
                   .gate = "dense_h_to_4h:gate",
                   .up = "dense_h_to_4h",
                   .activation = "act",
                   .down = "dense_4h_to_h",
                   .final_norm = "gpt_neox.final_layer_norm",
                   .head = "embed_out"},
       .layer_norm = true,
       .activation = Activation::gelu,
       .fixed = R"({"mlp_bias": true})",
       .defaults = R"({"attention_bias": true, "use_parallel_residual": true,
           "partial_rotary_factor": 0.25, "rms_norm_eps": 1e-5})"}};
}

}  // namespace

const std::vector<Family>& families() {
  static const std::vector<Family> all = all_families();
  return all;
}

const Family* family_of(const std::string& type) {
  for (const Family& family : families()) {
    if (std::ranges::count(family.types, type) > 0) return &family;
  }
  return nullptr;
}

}  // namespace overlap::workloads
