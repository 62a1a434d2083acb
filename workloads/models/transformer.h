#pragma once

#include "workloads/parallel/context_parallel.h"
#include "workloads/parallel/tensor_parallel.h"

namespace overlap::workloads {

/// Adds a transformer's ops a sublayer at a time, in whatever order a schedule asks for.
/// There is one for every layout: each kind of parallelism shapes it through its own class.
class Transformer {
 public:
  Transformer(ProgramBuilder& program, const Training& training, Weights& weights,
              const GroupStream& tensor_ranks, View clock);

  /// Returns the sublayer's output. Its backward uses the latest forward's buffers.
  View forward(int sublayer, std::int64_t micro_batch, View input);
  /// Returns the gradient of the sublayer's input.
  View backward(int sublayer, std::int64_t micro_batch, View d_output);
  /// A buffer for what passes from one sublayer to the next.
  View boundary() { return tape_.buffer(tokens_.own_rows, model_.d_model); }

  /// What the gradients are multiplied by, to keep them within fp16's range.
  double loss_scale() const { return training_.dtype == DType::fp16 ? 1024 : 1; }

 private:
  struct Recorded {
    View input, output;
    Tape::Recording recording;
  };
  /// Keys and values are this rank's, and on their way to the others.
  struct Heads {
    View q, k, v, all_k, all_v;
  };

  View labels(View all) const { return all.slice(micro_batch_ * tokens_.rows, tokens_.rows); }
  op::Dropout dropout(int site) const;
  /// In place: x = dropout(x) + residual, where that is set.
  View drop_and_add(int site, View x, View residual);

  View embed();
  void add_positions(View x);
  View block(int sublayer, View x);
  View mlp(const std::string& module, View x);
  View head(View x);

  // In attention.cpp.
  View attention(const std::string& module, View x, std::int64_t window);
  Heads project(const std::string& module, View x);
  Heads project_latent(const std::string& module, View x);
  View norm_and_rotate(const std::string& module, const char* norm_name, View x,
                       std::int64_t heads);
  void rotate(View x, std::int64_t heads, std::int64_t head_dim);
  std::vector<op::Attention> attention_core(const Heads& heads, std::int64_t window);
  void attend(std::vector<op::Attention>& parts, const Heads& heads);
  void attend_backward(const std::vector<op::Attention>& parts, const Heads& heads, View d_mixed);

  Tape tape_;
  ProgramBuilder& program_;
  const Training& training_;
  const Model& model_;
  const ModuleNames& names_;
  Tokens tokens_;
  TensorParallel tensor_, expert_tensor_;
  ContextParallel context_;
  GroupStream expert_ranks_;
  View clock_, inputs_, targets_, loss_, rotary_;

  std::int64_t micro_batch_ = 0;
  std::map<std::pair<std::int64_t, int>, Recorded> recorded_;  // by micro-batch and sublayer
};

}  // namespace overlap::workloads
