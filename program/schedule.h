#pragma once

#include <cstdint>
#include <vector>

/// Which activations a step keeps, and which it computes again.
namespace overlap {

/// One action in running a chain of sublayers forward and backward.
struct Action {
  enum class Kind : std::uint8_t {
    forward,     ///< keeps only the sublayer's output
    checkpoint,  ///< likewise, but also holds on to the sublayer's input
    record,      ///< keeps its input and all else that its backward needs
    backward,
  };
  Kind kind = Kind::record;
  int sublayer = 0;
  bool operator==(const Action&) const = default;
};

using Schedule = std::vector<Action>;

/// No recomputation.
inline Schedule plain_schedule(int sublayers) {
  Schedule schedule;
  for (int sublayer = 0; sublayer < sublayers; ++sublayer)
    schedule.push_back({Action::Kind::record, sublayer});
  for (int sublayer = sublayers; sublayer-- > 0;)
    schedule.push_back({Action::Kind::backward, sublayer});
  return schedule;
}

/// Sublayers that run forward keeping nothing, and again in backward.
struct RecomputedStretch {
  int first = 0, last = 0;
  int depth = 0;  ///< how many others it lies within
};

/// In the model's order, and the outer before the inner.
std::vector<RecomputedStretch> recomputed_stretches(const Schedule& schedule);

}  // namespace overlap
