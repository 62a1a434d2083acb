#pragma once

#include "backends/kernels/functions.h"

/// Kernels that move rows about.
namespace overlap::kernels {

/// A team writes one row, which is the sum of `terms` rows.
template <class T>
struct Rearrange : WideRowKernel<T> {
  const T* from;
  T* to;
  int64_t counts[3], from_strides[3], to_strides[3];
  int64_t terms, term_stride;
  bool strides_aligned;

  OVERLAP_KERNEL bool packs() const { return strides_aligned && this->rows_aligned(from, to); }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    const T* in = from;
    T* out = to;
    for (int loop = 2; loop >= 0; row /= counts[loop--]) {
      in += row % counts[loop] * from_strides[loop];
      out += row % counts[loop] * to_strides[loop];
    }
    if (terms == 1) return team.each(this->width, [&](auto j) { store(out, j, load(in, j)); });
    team.each(this->width, [&](auto j) {
      auto sum = load(in, j);
      for (int64_t term = 1; term < terms; ++term) sum = sum + load(in + term * term_stride, j);
      store(out, j, sum);
    });
  }
};

/// A row is a token. See op::Routing.
template <class T>
struct RoutingKernel : WideRowKernel<T> {
  int64_t experts, top_k, first_expert, capacity;
  const T* logits;

  OVERLAP_KERNEL int64_t expert(int64_t row, int64_t choice) const {
    return (first_expert + row * top_k + choice) % experts;
  }
  OVERLAP_KERNEL int64_t slot_start(int64_t row, int64_t choice) const {
    return (expert(row, choice) * capacity + (row * top_k + choice) / experts) * this->width;
  }
  OVERLAP_KERNEL Wide<T> weight(int64_t row, int64_t choice) const {
    if (logits == nullptr) return 1;
    const T* own = logits + row * experts;
    Wide<T> sum = 0;
    for (int64_t other = 0; other < top_k; ++other)
      sum += exponential(load(own[expert(row, other)]) - load(own[expert(row, choice)]));
    return 1 / sum;
  }
};

template <class T>
struct Dispatch : RoutingKernel<T> {
  const T *x, *outputs;
  T *slots, *d_logits;

  OVERLAP_KERNEL bool packs() const { return this->rows_aligned(x, outputs, slots); }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    const T* in = x + row * this->width;
    T* d_own = outputs == nullptr ? nullptr : d_logits + row * this->experts;
    if (d_own != nullptr) team.each(this->experts, [&](int64_t j) { store(d_own[j], 0.0F); });
    Wide<T> mean = 0;
    for (int64_t choice = 0; choice < this->top_k; ++choice) {
      const Wide<T> share = this->weight(row, choice);
      const int64_t start = this->slot_start(row, choice);
      team.each(this->width, [&](auto j) { store(slots + start, j, share * load(in, j)); });
      if (d_own == nullptr) continue;
      const Wide<T> d_share =
          team.sum(this->width, [&](auto j) { return load(in, j) * load(outputs + start, j); });
      mean += share * d_share;
      team.once([&] { store(d_own[this->expert(row, choice)], share * d_share); });
    }
    if (d_own == nullptr) return;
    team.once([&] {
      for (int64_t choice = 0; choice < this->top_k; ++choice) {
        T& d = d_own[this->expert(row, choice)];
        store(d, load(d) - this->weight(row, choice) * mean);
      }
    });
  }
};

template <class T>
struct Combine : RoutingKernel<T> {
  const T* slots;
  T* y;
  bool accumulate;

  OVERLAP_KERNEL bool packs() const { return this->rows_aligned(slots, y); }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    T* out = y + row * this->width;
    if (!accumulate) team.each(this->width, [&](auto j) { store(out, j, 0); });
    for (int64_t choice = 0; choice < this->top_k; ++choice) {
      const Wide<T> share = this->weight(row, choice);
      const T* in = slots + this->slot_start(row, choice);
      team.each(this->width, [&](auto j) { store(out, j, load(out, j) + share * load(in, j)); });
    }
  }
};

}  // namespace overlap::kernels
