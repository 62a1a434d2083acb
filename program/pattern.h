#pragma once

#include <cstdint>

#include "program/dtype.h"

namespace overlap {

/// Data as a function of the element's index, so that a device can make it and check it in place.
struct Pattern {
  enum class Kind : std::uint8_t {
    constant,      ///< `shift`
    poison,        ///< a value that no correct result holds
    uniform,       ///< random in `shift` ± `scale`
    label,         ///< a random whole number in [0, `scale`)
    message,       ///< `rank`'s data for a collective that only moves it
    contribution,  ///< `rank`'s input to a reduction: exact in every dtype, in any order
    reduction,     ///< what `op` makes of all `ranks` contributions
    finite,        ///< for checks only: any number
  };

  Kind kind = Kind::constant;
  ReduceOp op = ReduceOp::sum;
  int rank = 0;
  int ranks = 1;
  std::uint64_t seed = 0;
  std::int64_t first = 0;  ///< the index of the view's first element
  double scale = 0;
  double shift = 0;
  /// For a rank's share of a uniform tensor: runs of `run` elements, `stride` apart from `base` on.
  std::int64_t base = 0, run = 0, stride = 0;

  static Pattern constant(double value) { return {Kind::constant, {}, 0, 1, 0, 0, 0, value}; }
  static Pattern poison() { return {Kind::poison}; }
  static Pattern uniform(std::uint64_t seed, double scale, double shift = 0) {
    return {Kind::uniform, {}, 0, 1, seed, 0, scale, shift};
  }
  static Pattern labels(std::uint64_t seed, double count) {
    return {Kind::label, {}, 0, 1, seed, 0, count};
  }

  /// The same data from element `index` on.
  Pattern from(std::int64_t index) const {
    Pattern shifted = *this;
    shifted.first += index;
    return shifted;
  }
};

}  // namespace overlap
