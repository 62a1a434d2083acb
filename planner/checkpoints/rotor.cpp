#include "planner/checkpoints/rotor.h"

#include <algorithm>
#include <cmath>

#include "support/units.h"

namespace overlap::planner {

template <class F>
void Rotor::for_each_beginning(int first, int last, F f) const {
  const Sublayer& sublayer = chain_[first];
  const std::int64_t gradient = chain_[last].output + chain_[last].beside;
  const bool alone = first == last;
  f(first, std::max({gradient + sublayer.record_peak, sublayer.backward_peak, sublayer.kept}),
    static_cast<float>(sublayer.forward_s + sublayer.backward_s),
    alone ? zeros_.data() : times(first + 1, last), sublayer.kept, zeros_.data());

  // Or run on to `split` keeping nothing, finish from there, and come back for the sublayers
  // before.
  std::int64_t peak = 0, inputs = sublayer.input;
  double run_s = 0;
  for (int split = first + 1; split <= last; ++split) {
    const Sublayer& passed = chain_[split - 1];
    inputs += passed.other_inputs;
    peak = std::max(
        {peak, inputs + passed.output,
         passed.forward_peak + (split - 1 > first ? inputs + chain_[split - 2].output : 0)});
    run_s += passed.forward_s;
    f(split, gradient + peak, static_cast<float>(run_s - passed.skipped_s), times(split, last),
      inputs + passed.output, times(first, split - 1));
  }
}

Rotor::Rotor(Chain chain, std::int64_t most, std::int64_t slot_bytes)
    : chain_(std::move(chain)),
      slot_bytes_(slot_bytes),
      width_(most / slot_bytes + 1),
      zeros_(width_) {
  for (Sublayer& sublayer : chain_) {
    sublayer.beside = ceil_div(sublayer.output + sublayer.beside, slot_bytes) -
                      ceil_div(sublayer.output, slot_bytes);
    for (std::int64_t* size :
         {&sublayer.input, &sublayer.other_inputs, &sublayer.output, &sublayer.kept,
          &sublayer.forward_peak, &sublayer.record_peak, &sublayer.backward_peak})
      *size = ceil_div(*size, slot_bytes);
  }
  const int sublayers = static_cast<int>(chain_.size());
  table_.assign(offset(0, sublayers), INFINITY);
  for (int last = 0; last < sublayers; ++last) {
    for (int first = last; first >= 0; --first) {
      float* __restrict best = times(first, last);
      for_each_beginning(first, last,
                         [&](int, std::int64_t least, float own, const float* later,
                             std::int64_t shift, const float* earlier) {
                           for (std::int64_t m = least; m < width_; ++m) {
                             const float time = own + later[m - shift] + earlier[m];
                             best[m] = time < best[m] ? time : best[m];
                           }
                         });
    }
  }
}

void Rotor::unfold(int first, int last, std::int64_t slots, Schedule& schedule) const {
  int chosen = first;
  float best = INFINITY;
  for_each_beginning(first, last,
                     [&](int split, std::int64_t least, float own, const float* later,
                         std::int64_t shift, const float* earlier) {
                       const float time =
                           slots < least ? INFINITY : own + later[slots - shift] + earlier[slots];
                       if (time >= best) return;
                       best = time;
                       chosen = split;
                     });
  if (chosen == first) {
    schedule.push_back({Action::Kind::record, first});
    if (first < last) unfold(first + 1, last, slots - chain_[first].kept, schedule);
    schedule.push_back({Action::Kind::backward, first});
    return;
  }
  for (int sublayer = first; sublayer < chosen; ++sublayer)
    schedule.push_back(
        {sublayer == first ? Action::Kind::checkpoint : Action::Kind::forward, sublayer});
  unfold(chosen, last, slots - chain_[chosen - 1].output, schedule);
  unfold(first, chosen - 1, slots, schedule);
}

std::optional<Schedule> Rotor::schedule(std::int64_t bytes) const {
  const int last = static_cast<int>(chain_.size()) - 1;
  const std::int64_t slots = std::min(bytes / slot_bytes_, width_ - 1);
  if (bytes < 0 || std::isinf(times(0, last)[slots])) return std::nullopt;
  Schedule schedule;
  unfold(0, last, slots, schedule);
  return schedule;
}

std::optional<std::int64_t> Rotor::least_bytes() const {
  const float* whole = times(0, static_cast<int>(chain_.size()) - 1);
  const float* found =
      std::find_if(whole, whole + width_, [](float time) { return !std::isinf(time); });
  if (found == whole + width_) return std::nullopt;
  return (found - whole) * slot_bytes_;
}

Schedule even_segments(int sublayers, int start, int length, int count) {
  const int tail = start + count * length;
  Schedule schedule;
  for (int sublayer = 0; sublayer < sublayers; ++sublayer) {
    const bool recorded = sublayer < start || sublayer >= tail;
    schedule.push_back({recorded                           ? Action::Kind::record
                        : (sublayer - start) % length == 0 ? Action::Kind::checkpoint
                                                           : Action::Kind::forward,
                        sublayer});
  }
  for (int sublayer = sublayers - 1; sublayer >= 0; --sublayer) {
    const bool ends_segment =
        sublayer >= start && sublayer < tail && (sublayer - start) % length == length - 1;
    for (int again = sublayer - length + 1; ends_segment && again <= sublayer; ++again)
      schedule.push_back({Action::Kind::record, again});
    schedule.push_back({Action::Kind::backward, sublayer});
  }
  return schedule;
}

std::vector<Schedule> periodic_schedules(int sublayers) {
  std::vector<Schedule> all{plain_schedule(sublayers)};
  // With the first sublayer left out, segments can be whole blocks.
  for (const int start : {0, 1}) {
    for (int length = 1; start + length < sublayers; ++length)
      all.push_back(even_segments(sublayers, start, length, (sublayers - 1 - start) / length));
  }
  return all;
}

}  // namespace overlap::planner
