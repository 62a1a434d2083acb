#pragma once

#include <array>
#include <set>

#include "workloads/parallel/weights.h"

namespace overlap::workloads {

/// Adds a transformer's ops a stage at a time, in whatever order a schedule asks for. Nothing is
/// freed by hand: a buffer that no later op reads simply ends.
class Transformer {
 public:
  Transformer(ProgramBuilder& program, const Training& training, Weights& weights, View clock);

  void start_micro_batch(std::int64_t index);
  /// Reads the latest output of the stage before. Its backward uses the latest forward's buffers.
  void forward(int stage);
  void backward(int stage);
  /// The next gradients of a unit are written, not added.
  void forget_gradients(int unit);

  /// What the gradients are multiplied by, to keep them within fp16's range.
  double loss_scale() const { return training_.dtype == DType::fp16 ? 1024 : 1; }

 private:
  /// What a stage's backward needs.
  struct Saved {
    View input, stats, normed, log_sums;
    std::array<View, 3> inner;  ///< q, k and v; or the MLP's first layers; or the logits' gradient
    View mixed;                 ///< the input of its last linear layer
  };

  void at(const std::string& module) {
    program_.module = module.empty() ? names_.root : names_.root + "." + module;
  }
  View activation(std::int64_t width);
  View wide_buffer(std::int64_t count);
  /// The gradient's place, and whether something is there to add to.
  std::pair<View, bool> gradient(const std::string& name);
  op::Dropout dropout(int site) const;
  op::AttentionShape attention_shape() const;
  std::string head_weight() const;

  View linear(const std::string& module, View x, const std::string& weight = {});
  /// Adds to `dx` where that is set.
  View linear_backward(const std::string& module, View x, View dy, View dx = {},
                       const std::string& weight = {});
  void column_sum(const std::string& tensor, View dy, View x = {}, View stats = {},
                  std::int64_t width = 0);
  void norm(const std::string& module, Saved& saved);
  View norm_backward(const std::string& module, const Saved& saved, View dy, View d_residual);
  void rotate(const std::array<View, 3>& qkv, bool inverse);
  View add_residual(const std::string& block, const std::string& branch, View x, View residual);
  View drop_backward(const std::string& module, View dy);

  View embed();
  void embed_backward(View dy);
  View attend(const std::string& block, Saved& saved);
  View attend_backward(const std::string& block, const Saved& saved, View dy);
  View mlp(const std::string& block, Saved& saved);
  View mlp_backward(const std::string& block, const Saved& saved, View dy);
  void head(Saved& saved);
  View head_backward(const Saved& saved);

  ProgramBuilder& program_;
  const Training& training_;
  const Model& model_;
  const ModuleNames& names_;
  Weights& weights_;
  const std::int64_t rows_;
  View clock_, tokens_, targets_, loss_, rotary_;

  std::int64_t micro_batch_ = 0;
  std::vector<View> outputs_;
  std::vector<Saved> saved_;
  View flowing_back_;
  std::set<std::string> written_;
};

}  // namespace overlap::workloads
