#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "support/json.h"
#include "workloads/models/family.h"

/// A transformer's architecture and sizes, by name or from a config.json.
namespace overlap::workloads {

/// A mixture of experts in place of the MLP.
struct Experts {
  std::int64_t count = 0, top_k = 0;
  std::int64_t ffn = 0;                    ///< of one expert
  std::int64_t shared = 0;                 ///< further experts, which take every token
  std::vector<std::int64_t> dense_layers;  ///< in order; these keep the MLP
  std::int64_t shared_ffn = 0;             ///< where the shared experts have a width of their own
  bool router_bias = false;

  /// Of all shared experts together.
  std::int64_t shared_width() const { return shared_ffn > 0 ? shared_ffn : shared * ffn; }

  /// The fewest tokens that go round them evenly.
  std::int64_t period() const { return count == 0 ? 1 : count / std::gcd(count, top_k); }
};

/// Attention whose queries, keys and values are made from narrow projections of the input.
struct Latent {
  std::int64_t query_rank = 0;  ///< 0 where the queries are made directly
  std::int64_t key_rank = 0, value_dim = 0;
};

/// A norm of the queries and the keys.
enum class QkNorm { none, each_head, all_heads };

/// A small tensor of a block that is stored, reduced and updated, but that no op uses.
struct CountedTensor {
  std::string name;  ///< within its block
  std::int64_t factor = 1;
  std::vector<std::string> sizes;  ///< further factors, by their names in `Model::size`
  bool only_with_experts = false;
  std::vector<std::int64_t> except_layers;
};

/// What differs between the layers of one model.
struct LayerKind {
  bool experts = false, window = false;
  auto operator<=>(const LayerKind&) const = default;
};

struct Model {
  std::string name;
  std::shared_ptr<const Family> family;
  std::int64_t layers = 0, d_model = 0, heads = 0, kv_heads = 0, head_dim = 0, ffn = 0, vocab = 0;
  std::int64_t positions = 0;  ///< learned ones; 0 makes as many as the sequence has
  op::Activation activation = op::Activation::swiglu;
  bool tied_head = false;
  bool qkv_bias = false, attention_out_bias = false, mlp_bias = false, head_bias = false;
  bool parallel_residual = false;  ///< attention and the MLP both read the block's input
  bool joined_qkv = false;         ///< one GEMM makes all three
  bool layer_norm = false;         ///< with a mean and a bias; otherwise RMSNorm
  bool scaled_embedding = false;
  QkNorm qk_norm = QkNorm::none;
  double norm_epsilon = 1e-5;
  double rope_theta = 10000;
  double rotary_share =
      1;  ///< of each head. With latent attention, the heads share that part of a key
  std::int64_t window = 0;     ///< the keys that a query sees in a layer with a sliding window
  std::vector<bool> windowed;  ///< by layer; it repeats where --layers adds more
  Experts experts;
  std::optional<Latent> latent;
  std::vector<CountedTensor> counted;
  std::vector<std::string> omissions;  ///< what its config has and a step has not

  const ModuleNames& modules() const { return family->modules; }
  bool learns_positions() const { return !modules().positions.empty(); }
  bool gated() const { return activation != op::Activation::gelu; }
  std::int64_t rotary_dim() const;
  std::int64_t value_dim() const { return latent ? latent->value_dim : head_dim; }
  bool has_experts(std::int64_t layer) const;
  bool has_experts() const;
  bool has_window(std::int64_t layer) const {
    return !windowed.empty() && windowed[layer % windowed.size()];
  }

  /// "d_model", "heads", "experts", "expert_ffn" or "query_rank". Empty for any other name.
  std::optional<std::int64_t> size(const std::string& which) const;
};

Model gpt2_style(std::string name, std::int64_t layers, std::int64_t d_model, std::int64_t heads,
                 std::int64_t vocab, std::int64_t positions);
Model llama_style(std::string name, std::int64_t layers, std::int64_t d_model, std::int64_t heads,
                  std::int64_t kv_heads, std::int64_t ffn, std::int64_t vocab);

std::vector<Model> named_models();

/// From a Hugging Face config.json. What is not modelled is refused by name, or is an omission.
/// `family`, where it is set, describes the config whatever its `model_type`.
Model model_from_config(const Json& config, const std::string& source,
                        const std::shared_ptr<const Family>& family = {});

/// A name, a config.json, or a folder that holds one. `read` gives a file's text, or nothing where
/// there is no such file.
Model find_model(const std::string& name,
                 const std::function<std::optional<std::string>(const std::string&)>& read,
                 const std::shared_ptr<const Family>& family = {});

/// The size flags.
struct Sizes {
  std::optional<std::int64_t> layers, d_model, heads, vocab, kv_heads, ffn, experts, top_k;
  std::optional<bool> gated;
};

/// Unless they are given, the MLP and the key heads keep their ratios to the width and the heads.
Model resized(Model model, const Sizes& sizes);

/// Refuses sizes that contradict each other.
void require_consistent(const Model& model);

}  // namespace overlap::workloads
