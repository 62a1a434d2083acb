#pragma once

#include <optional>

#include "planner/checkpoints/chain.h"

/// Chooses which activations to keep and which to recompute, for a chain and a memory budget.
namespace overlap::planner {

/// The fastest schedule for every amount of memory, among those that hold each checkpoint until its
/// backward. It is the dynamic program of Beaumont, Eyraud-Dubois, Herrmann, Joly and Shilova,
/// "Optimal checkpointing for heterogeneous chains" (arXiv:1911.13214).
class Rotor {
 public:
  /// Solves for up to `most` bytes, in slots of `slot_bytes`. Sizes round up and budgets down, so
  /// a schedule never needs more than it was allowed.
  Rotor(Chain chain, std::int64_t most, std::int64_t slot_bytes);

  std::optional<Schedule> schedule(std::int64_t bytes) const;
  /// The least for which there is a schedule.
  std::optional<std::int64_t> least_bytes() const;

 private:
  /// The least time for sublayers first..last by slots. The first's input is held, and not counted;
  /// the gradient of the last's output is there, and counted.
  float* times(int first, int last) { return &table_[offset(first, last)]; }
  const float* times(int first, int last) const { return &table_[offset(first, last)]; }
  std::size_t offset(int first, int last) const {
    return (static_cast<std::size_t>(last) * (last + 1) / 2 + first) * width_;
  }

  /// Calls `f(split, least slots, own time, later, shift, earlier)` for each way to begin, whose
  /// time in m slots is own + later[m - shift] + earlier[m]. `split` is `first` where that is
  /// recorded.
  template <class F>
  void for_each_beginning(int first, int last, F f) const;
  void unfold(int first, int last, std::int64_t slots, Schedule& schedule) const;

  Chain chain_;
  std::int64_t slot_bytes_;
  std::int64_t width_;
  std::vector<float> table_;
  std::vector<float> zeros_;
};

/// `count` segments of `length` sublayers from `start` on, each recomputed once. The rest is kept.
Schedule even_segments(int sublayers, int start, int length, int count);

/// Every evenly spaced plan: equal segments, each recomputed once, and a last one that is not.
std::vector<Schedule> periodic_schedules(int sublayers);

}  // namespace overlap::planner
