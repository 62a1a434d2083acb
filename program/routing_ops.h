#pragma once

#include <array>
#include <utility>
#include <vector>

#include "program/view.h"

/// Ops that move rows about: between heads, ranks' shares of a sequence, and experts.
namespace overlap::op {

/// Copies rows of `width` elements, one for each combination of the loops' indices. Where the last
/// loop does not move in `to`, its rows are summed.
struct Rearrange {
  static constexpr const char* kName = "rearrange";
  struct Loop {
    std::int64_t count = 1, from_stride = 0, to_stride = 0;
  };

  View from, to;
  std::int64_t width = 0;
  std::array<Loop, 3> loops{};
  std::int64_t from_first = 0, to_first = 0;

  std::vector<Access> accesses() const { return {reads(from), writes(to)}; }
  std::int64_t bytes() const {
    return 2 * loops[0].count * loops[1].count * loops[2].count * width * size_of(to.dtype);
  }
  /// The way back, which takes `d_to` to `d_from`.
  Rearrange transposed(View d_to, View d_from) const {
    Rearrange back{d_to, d_from, width, loops, to_first, from_first};
    for (Loop& loop : back.loops) std::swap(loop.from_stride, loop.to_stride);
    return back;
  }
};

/// Fixed and balanced: the experts take turns, `top_k` to a token. A slot is one token's row at one
/// expert, and each expert has `capacity()` of them, side by side.
struct Routing {
  std::int64_t tokens = 0, experts = 0, top_k = 0;
  std::int64_t first_expert = 0;  ///< of the first token

  std::int64_t capacity() const { return (tokens * top_k + experts - 1) / experts; }
  std::int64_t slots() const { return capacity() * experts; }
  bool fills_every_slot() const { return slots() == tokens * top_k; }
};

/// Copies each token's row to its slots. With `logits`, which have a column for each expert, a copy
/// is weighted by the softmax of the token's own experts' logits. That is Combine's backward, and
/// `d_logits` is then found from the `outputs` that were combined.
struct Dispatch {
  static constexpr const char* kName = "dispatch";
  View x, slots;
  Routing routing;
  View logits, outputs, d_logits;
  std::vector<Access> accesses() const {
    return {reads(x), writes(slots), reads(logits), reads(outputs), writes(d_logits)};
  }
};

/// Sums each token's slots, weighted as above. Without `logits` it is Dispatch's backward.
struct Combine {
  static constexpr const char* kName = "combine";
  View slots, y;
  Routing routing;
  View logits;
  bool accumulate = false;
  std::vector<Access> accesses() const {
    return {reads(slots), writes_or_adds(y, accumulate), reads(logits)};
  }
};

}  // namespace overlap::op
