#pragma once

#include <random>

#include "support/text.h"
#include "workloads/training_step.h"

/// A small model of each kind of block. Four ranks can split any of them in any way.
inline std::vector<overlap::workloads::Model> small_families(int layers = 4) {
  using namespace overlap;
  std::vector<workloads::Model> models;
  for (
      const char* own :
      {R"({"model_type": "gpt2", "n_positions": 30})",
       R"({"model_type": "llama", "attention_bias": true, "mlp_bias": true})",
       R"({"model_type": "qwen3", "head_dim": 6, "num_attention_heads": 8, "tie_word_embeddings": true})",
       R"({"model_type": "qwen3_moe", "num_experts": 8, "num_experts_per_tok": 3,
               "moe_intermediate_size": 8, "mlp_only_layers": [2]})",
       R"({"model_type": "mixtral", "num_local_experts": 4})",
       R"({"model_type": "deepseek_v3", "n_routed_experts": 8, "num_experts_per_tok": 2,
               "moe_intermediate_size": 8, "first_k_dense_replace": 1, "q_lora_rank": 6,
               "kv_lora_rank": 5, "qk_rope_head_dim": 2, "qk_nope_head_dim": 3, "v_head_dim": 4})",
       R"({"model_type": "gemma2", "head_dim": 4})", R"({"model_type": "phi"})",
       R"({"model_type": "phi3", "partial_rotary_factor": 0.5})", R"({"model_type": "olmo2"})",
       R"({"model_type": "gpt_neox", "rotary_pct": 0.5})",
       R"({"model_type": "gpt_oss", "head_dim": 4, "sliding_window": 3, "num_local_experts": 4,
               "num_experts_per_tok": 2})",
       R"({"model_type": "cohere2", "sliding_window": 5, "sliding_window_pattern": 3})"}) {
    Json config{{"num_hidden_layers", layers}, {"hidden_size", 16},
                {"intermediate_size", 24},     {"num_attention_heads", 4},
                {"num_key_value_heads", 4},    {"vocab_size", 13}};
    config.update(Json::parse(own));
    models.push_back(workloads::model_from_config(config, text_at(config, "model_type")));
  }
  return models;
}

/// A layout that works on `ranks`, of one of `models`.
inline overlap::workloads::Training random_layout(
    std::mt19937& random, int ranks, const std::vector<overlap::workloads::Model>& models) {
  using namespace overlap::workloads;
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  const auto degree = [&] { return random() % 2 == 0 ? 1 : up_to(std::min(ranks, 8)); };
  const Model& model = models[random() % models.size()];
  while (true) {
    Training training{
        .model = model,
        .dtype = overlap::DType::fp64,
        .seq_len = std::int64_t{4} * up_to(6),
        .batch = up_to(3),
        .accumulate = up_to(8),
        .dropout = random() % 2 == 0 ? 0 : 0.2,
        .hyper = {.optimizer = overlap::op::Optimizer::sgd, .lr = 0.3, .momentum = 0.9},
        .layout = {degree(), degree(), degree(), 1, up_to(3), random() % 2 == 0,
                   static_cast<Parallel>(up_to(4)), static_cast<Recompute>(random() % 3),
                   static_cast<CommOverlap>(random() % 3), 1 << random() % 4},
        .bucket_bytes = 1 << (9 + random() % 8),
        .ranks = ranks,
        .attention_block = 1 + up_to(8)};
    if (model.has_experts()) training.layout.ep = up_to(std::min(ranks, 8));
    Layout& layout = training.layout;
    if (model.has_experts() && random() % 2 == 0) layout.etp = 1 << random() % 3;
    if (layout.pp == 1) layout.virtual_stages = 1;
    if (layout.pp > 1) layout.schedule = static_cast<ScheduleKind>(random() % 3);
    if (layout.schedule == ScheduleKind::dualpipe_v) {
      layout.virtual_stages = 2;
      training.accumulate = 2 * layout.pp + up_to(3) - 1;
    }
    if (layout.pp > 1 && random() % 4 == 0) {
      layout.stage_layers.resize(training.pipeline().all_chunks());
      for (int layer = 0; layer < model.layers; ++layer)
        ++layout.stage_layers[random() % layout.stage_layers.size()];
    }
    if (obstacle(training).empty()) return training;
  }
}

inline std::string in_words(const overlap::workloads::Training& t) {
  using namespace overlap::workloads;
  const Layout& l = t.layout;
  return fmt::format(
      "{} on {} ranks: tp {} sp {} pp {} v {} {} [{}] cp {} ep {} etp {} {} node {} recompute {} "
      "overlap {}; {} x {} x {}, dropout {}",
      t.model.name, t.ranks, l.tp, l.sequence_parallel, l.pp, l.virtual_stages,
      schedule_names()[static_cast<int>(l.schedule)], stage_layers_text(l.stage_layers), l.cp, l.ep,
      l.etp, parallel_names()[static_cast<int>(l.parallel)], l.node_size,
      recompute_names()[static_cast<int>(l.recompute)],
      comm_overlap_names()[static_cast<int>(l.comm_overlap)], t.accumulate, t.batch, t.seq_len,
      t.dropout);
}
