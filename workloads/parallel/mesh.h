#pragma once

#include <vector>

/// Numbers the ranks along the axes of parallelism, as Megatron does.
namespace overlap::workloads {

enum class Axis {
  tp,
  cp,
  dp,
  pp,
  ep,
  replicas,         ///< the ranks that hold the same weights: dp and cp together
  expert_replicas,  ///< those that hold the same experts
  etp,              ///< those that split one expert
};

/// Ranks are numbered with `tp` innermost, then `cp`, `dp` and `pp`, as in Megatron. For the
/// experts, a stage's ranks are numbered anew: `etp` innermost, then `ep`, then their copies. Where
/// `etp` is `tp`, that carves `ep` from `dp` times `cp`.
struct Mesh {
  int dp = 1, tp = 1, cp = 1, ep = 1, pp = 1, etp = tp;

  /// Whether the experts have other copies than the rest of the weights.
  bool experts_apart() const { return ep > 1 || etp != tp; }

  int size() const { return dp * tp * cp * pp; }
  int size(Axis axis) const;
  /// From one rank of a group to the next.
  int stride(Axis axis) const;
  int index(Axis axis, int rank) const { return rank / stride(axis) % size(axis); }
  std::vector<int> group(Axis axis, int rank) const;
};

}  // namespace overlap::workloads
