#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "program/dtype.h"

namespace overlap::collectives {

/// How much each rank sends to each other in an all_to_all_v. By default all shards are equal.
class Traffic {
 public:
  /// A message of this many elements on each rank, which the traffic shares out.
  struct Size {
    std::int64_t count;
    DType dtype;
    int ranks;
  };

  /// As in a mixture of experts, rank 0 receives `factor` times the mean, and the others share the
  /// rest equally. The factor must be between 1 and the number of ranks.
  static Traffic imbalanced(double factor);
  /// nccl-tests' own pattern. At 0 the shards are equal, and at 1 each is in proportion to how many
  /// ranks further on its receiver is.
  static Traffic by_distance(double spread);
  /// From nccl-tests' matrix file, which has a line of bytes for each sender, multiplied by
  /// `scale`. The matrix takes the place of the message's size. Throws where it is no matrix for
  /// `ranks`.
  static Traffic from_matrix(std::string_view text, double scale, int ranks);

  std::int64_t elements(int from, int to, const Size& size) const;
  /// The most that any rank sends or receives in all.
  std::int64_t busiest(const Size& size) const;

  bool is_matrix() const { return matrix_ != nullptr; }
  /// A few words that differ for any two traffics, such as "imbalance 2".
  const std::string& label() const { return label_; }

 private:
  std::int64_t imbalanced_start(int to, const Size& size) const;

  double imbalance_ = 1;
  double spread_ = -1;  // negative unless it goes by distance
  std::shared_ptr<const std::vector<std::vector<std::int64_t>>> matrix_;
  std::string label_ = "imbalance 1";
};

}  // namespace overlap::collectives
