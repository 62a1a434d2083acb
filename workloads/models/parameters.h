#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/pattern.h"
#include "workloads/models/model.h"

namespace overlap::workloads {

/// A family's module names, as in Hugging Face's models.
struct ModuleNames {
  std::string root, tokens, positions, blocks, attention_norm, attention;
  std::vector<std::string> qkv;  ///< one joined layer, or three
  std::string attention_out, mlp_norm;
  std::vector<std::string> mlp_in;  ///< one layer, or the gate and the up projection
  std::string activation, mlp_out, final_norm;

  static const ModuleNames& of(Family family);
  std::string block(std::int64_t layer) const { return blocks + "." + std::to_string(layer); }
};

struct Tensor {
  std::string name;  ///< as in a state dict
  std::int64_t count = 0;
  int unit = 0;  ///< FSDP's: 0 for what lies outside the blocks, then one per block
  Pattern initial;
};

/// In the order of their first use. A tied head is not a tensor of its own.
std::vector<Tensor> tensors_of(const Model& model);

std::int64_t count_parameters(const Model& model);

/// Tensors laid end to end in one flat buffer.
struct FlatLayout {
  /// Each tensor starts on a multiple of this, which keeps GEMMs on their fast paths.
  static constexpr std::int64_t kAlignment = 128;

  std::vector<Tensor> tensors;
  std::map<std::string, std::pair<std::int64_t, std::int64_t>> places;  ///< offset and count
  std::int64_t count = 0;

  void add(const Tensor& tensor);
};

}  // namespace overlap::workloads
